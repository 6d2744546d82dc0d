"""The assembler: from a recipe to layers in the store, on the host, with no engine."""
