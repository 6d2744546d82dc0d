"""Pipelines for CI systems, and what their jobs hand to each other."""
