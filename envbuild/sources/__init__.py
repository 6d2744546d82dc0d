"""Where the files of a lock come from, at this site's addresses."""
