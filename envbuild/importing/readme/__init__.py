"""What a repository's README, its install guides and its shell scripts tell people to do."""
