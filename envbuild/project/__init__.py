"""A user's folder and what it declares. Start at project.py."""
