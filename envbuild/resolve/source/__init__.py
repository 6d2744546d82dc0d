"""Reads the packages that are built from source."""
