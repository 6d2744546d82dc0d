"""Keeping credentials out of everything that is printed or stored."""

import re
from urllib.parse import unquote, urlsplit

# The `git@` of an ssh URL names an account, and is no secret.
_USERINFO = re.compile(r"(?<=://)(?!git@)[^/\s]+@")
_CONDA_TOKEN = re.compile(r"(https?://[^/\s]+)/t/[^/\s]+")
_SECRET_QUERY = re.compile(r"[?&][\w-]*(?:token|signature|sig|key|password|secret|credential)=[^&#\s]*", re.IGNORECASE)


def without_login(text: str) -> str:
    return _USERINFO.sub("", text)


def redact(text: str) -> str:
    """Drop passwords and tokens from every URL in the text."""
    return _SECRET_QUERY.sub("", _CONDA_TOKEN.sub(r"\1", without_login(text)))


def login_of(url: str) -> tuple[str, str] | None:
    parts = urlsplit(url)
    return (unquote(parts.username), unquote(parts.password or "")) if parts.username else None


def host_of(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def is_url(text: str) -> bool:
    return re.match(r"[a-z][a-z0-9+]*://", text) is not None
