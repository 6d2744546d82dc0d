"""The ways to make an image from a recipe."""
