"""Profiles: what an image holds."""
