"""Runs the imports of the user's scripts, and nothing else of them.

The user's own modules are never executed. They are read, statement by statement, as Python would go through them:
imports of installed packages are really made, and so are the few harmless things that decide what an import finds.
"""
