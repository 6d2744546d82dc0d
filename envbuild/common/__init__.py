"""Plumbing that every layer uses: errors, files, URLs, YAML and the stored formats' envelope."""
