"""Where things are inside an image."""

ENV = "/opt/env"
ENV_BIN = f"{ENV}/bin"
HOME = "/opt/envbuild"
VALIDATOR = "/usr/local/bin/envbuild-validate"
