"""HTTP, downloads, scratch folders and pruning: everything under the cache folder."""
