"""Explains the solver's answer, and says how to get a better one."""
