"""From a profile to a plan: pure functions over the catalog."""
