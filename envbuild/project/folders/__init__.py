"""Which files of a user's folder go into an image, its hash, a local package and a bundle."""
