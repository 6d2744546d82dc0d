"""How a site's apt mirror, with its login and its certificates, reaches the steps of a build."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from requests.utils import get_netrc_auth

from envbuild.common.masking import mask, remember
from envbuild.common.urls import host_of, login_of, without_login
from envbuild.common.variables import expand_url

# A part of a path that may be a token: long, and in hexadecimal or with digits among letters of both cases.
_RANDOM_PART = re.compile(r"/([0-9a-f-]{32,}|(?=[^/]*[a-z])(?=[^/]*[A-Z])(?=[^/]*\d)[\w-]{16,})(/|$)")


@dataclass(frozen=True)
class AptMirror:
    """An empty `url` means the distribution's own archive. `certificates` is a CA bundle's path, or ""."""

    url: str = field(default="", repr=False)
    certificates: str = ""

    @property
    def address(self) -> str:
        """The URL with its variables filled in. From then on, their values count as secrets."""
        return expand_url(self.url) if self.url else ""

    @property
    def login(self) -> tuple[str, str] | None:
        if not self.url:
            return None
        return login_of(self.address) or get_netrc_auth(self.address)

    @property
    def public_url(self) -> str:
        """What a Dockerfile may hold of it. That is nothing if it has a token, without which it is of no use."""
        url = without_login(self.address)
        return "" if mask(url) != url or _RANDOM_PART.search(urlsplit(url).path) else url

    @property
    def is_secret(self) -> bool:
        """Whether it has a login or a token."""
        return bool(self.login) or self.address != self.public_url

    def write_secrets(self, folder: Path) -> dict[str, Path]:
        """Write the address and the login to files in the folder. Return those that apt's steps mount, by their IDs.

        Any part of an address may be a token, and a build argument would stay in the image's history.
        """
        secrets = {}
        if self.url:
            secrets["apt_mirror"] = folder / "apt_mirror"
            secrets["apt_mirror"].write_text(without_login(self.address))
        if login := self.login:
            user, password = login
            remember(password)
            machine = f"{urlsplit(self.address).scheme}://{host_of(self.address)}"
            secrets["apt_auth"] = folder / "apt_auth"
            secrets["apt_auth"].write_text(f"machine {machine} login {user} password {password}\n")
        if self.certificates:
            secrets["ca"] = Path(self.certificates)
        return secrets
