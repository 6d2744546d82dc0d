"""Makes a lock, and says whether one is up to date."""
