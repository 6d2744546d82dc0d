"""A user's folder, and what it declares: pyproject.toml, setup.py, requirements files and other tools' locks."""
