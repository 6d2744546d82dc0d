"""Makes a lock (`locker`), and says whether one is up to date (`freshness`).

The subpackages, from the bottom: `wheels` knows files and uv, `source` reads projects, `solving` puts a profile's
packages together, and `advice` explains the answer. `conda` is for what comes from conda-forge.
"""
