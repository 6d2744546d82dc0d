"""Bundles: one tar file from which a profile builds with no network."""
