"""Starting the probe, and keeping its reports."""
