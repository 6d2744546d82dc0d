"""Real servers that the tests start, and stand-ins for what cannot be had: a GPU, Docker Hub, the torch index."""
