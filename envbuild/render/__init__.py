"""From a lock to a build context: the Dockerfile and its files."""
