"""One module for each thing that a user can ask for. Each takes a Context."""
