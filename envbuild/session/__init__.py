"""What one command works with, and which image its target means."""
