"""Python projects as people have them: pyproject.toml, setup.py, and the locks of other tools."""
