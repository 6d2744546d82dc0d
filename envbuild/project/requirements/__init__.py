"""Requirements and requirements files, as pip reads them."""
