"""The validation entrypoint. It runs inside images: standard library and torch only, Python 3.7 syntax."""
