"""Which modules come with Python. The image's Python is not the host's, so the changes between releases are listed."""

import sys

_LIMITS = {
    "<3.9": "dummy_threading",
    "<3.10": "formatter parser symbol",
    "<3.11": "binhex",
    "<3.12": "asynchat asyncore distutils imp smtpd",
    "<3.13": "aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap nis nntplib ossaudiodev pipes sndhdr spwd "
    "sunau telnetlib uu xdrlib",
    ">=3.9": "graphlib zoneinfo",
    ">=3.11": "tomllib",
    ">=3.14": "annotationlib compression",
}
_LIMIT_OF_MODULE = {module: limit for limit, modules in _LIMITS.items() for module in modules.split()}


def is_standard(module: str) -> bool:
    """Whether some Python 3 has this module."""
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names or top in _LIMIT_OF_MODULE or top == "__main__"


def pythons_with(module: str) -> str:
    """A specifier for the Pythons that have this standard module. Empty if all do."""
    return _LIMIT_OF_MODULE.get(module.partition(".")[0], "")
