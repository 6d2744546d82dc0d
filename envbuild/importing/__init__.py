"""`init --from`: the files that a project has, as a profile."""
