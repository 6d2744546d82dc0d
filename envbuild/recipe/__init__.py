"""What an image is, whoever builds it."""
