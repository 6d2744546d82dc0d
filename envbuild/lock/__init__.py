"""From a plan to a lock: the base digest, Python and every package, each with its hash."""
