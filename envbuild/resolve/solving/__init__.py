"""Decides which packages an image holds: first those that envbuild reads itself, and then, through uv, all the rest."""
