"""From what a build found to a profile that works: fixes are made exact, tried, merged and applied."""
