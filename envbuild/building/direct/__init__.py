"""The direct route: from a recipe to an image, with no engine and no root."""
