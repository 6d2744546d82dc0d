"""Reads shared libraries without loading them."""
