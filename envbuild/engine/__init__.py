"""The container engine: Docker, or anything that speaks its API."""
