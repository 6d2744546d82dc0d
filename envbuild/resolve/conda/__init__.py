"""What comes from conda-forge: Python, the compiler, the RDMA libraries and the profile's own packages."""
