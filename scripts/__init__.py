"""Tools for working on envbuild. They are not part of the package."""
