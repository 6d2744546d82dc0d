"""What a folder's Python code imports. The code is parsed, and never run."""
