"""The checks. `steps` declares each one, and the other modules hold their functions."""
