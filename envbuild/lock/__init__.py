"""The lock: its stored format, and what it was made from."""
