"""Images as the OCI specifications describe them, and the registries that hold them."""
