"""The command: it runs the checks in their order, in worker processes, and makes the report."""
