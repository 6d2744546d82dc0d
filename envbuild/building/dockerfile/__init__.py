"""Builds a recipe in an engine, from the Dockerfile that templates/Dockerfile.j2 renders."""
