"""${NAME} in a URL, which keeps a credential out of the profile and the lock."""

import os
import re

from envbuild.common.errors import InputError
from envbuild.common.masking import remember, remember_credentials
from envbuild.common.urls import VARIABLE, encode, encode_login, is_well_formed


def value_of(name: str, place: str = "") -> str:
    """The value of an environment variable that must be set. `place` is the FILE:LINE that uses it."""
    if name not in os.environ:
        raise InputError(f"${{{name}}} is used, but is not set", f"export {name}", place)
    return os.environ[name]


def expand_url(url: str) -> str:
    """Replace each variable by its value, encoded for the part of the URL that it stands in."""

    def expand(variable: re.Match[str]) -> str:
        value = value_of(variable[1]).strip("\r\n")
        before, after = url[: variable.start()], url[variable.end() :]
        if not before:  # the variable holds the start of the URL, perhaps with a login
            value = encode_login(value)
            remember_credentials(value)
            remember(value.rstrip("/"), variable[0])
            return value
        in_authority = re.fullmatch(r"[\w+]+://[^/]*", before) is not None
        in_login = in_authority and re.match(r"[^/]*@", after) is not None
        if in_authority and not in_login:  # the host, which is no secret
            return value
        if in_login:
            encoded = encode(value, safe=":")
        elif "?" in before:  # in the query
            encoded = encode(value, safe="" if before.endswith("=") else "=&")
        else:  # in the path
            encoded = encode(value, safe="/:@+=")
        remember(encoded, variable[0])
        return encoded

    expanded = VARIABLE.sub(expand, url)
    remember_credentials(expanded)
    if not is_well_formed(expanded):
        raise InputError(f"{url} is not a URL once its variables are filled in", "correct the variables")
    return expanded
