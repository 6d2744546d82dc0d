"""Finds Python packages, and chooses a file of each."""
