"""The installed packages, and what can be wrong with one."""
