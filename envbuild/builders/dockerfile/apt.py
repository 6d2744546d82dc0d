"""How a site's apt mirror, with its login and its certificates, reaches the steps of a build."""

from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from requests.utils import get_netrc_auth

from envbuild.common.masking import remember
from envbuild.common.urls import host_of, login_of, redact, without_login


@dataclass(frozen=True)
class AptMirror:
    """An empty `url` means the distribution's own archive. `certificates` is a CA bundle's path, or ""."""

    url: str = field(default="", repr=False)
    certificates: str = ""

    @property
    def login(self) -> tuple[str, str] | None:
        if not self.url:
            return None
        return login_of(self.url) or get_netrc_auth(self.url)

    @property
    def public_url(self) -> str:
        """What a Dockerfile may hold of it."""
        return redact(self.url)

    @property
    def arguments(self) -> dict[str, str]:
        """The build arguments: none, unless the URL has a token that the Dockerfile must not hold."""
        url = without_login(self.url)
        return {} if url == self.public_url else {"ENVBUILD_APT_MIRROR": url}

    def write_secrets(self, folder: Path) -> dict[str, Path]:
        """Write the login to a file in the folder. Return the files that apt's steps mount, by their IDs."""
        secrets = {}
        if login := self.login:
            user, password = login
            remember(password)
            machine = f"{urlsplit(self.url).scheme}://{host_of(self.url)}"
            secrets["apt_auth"] = folder / "apt_auth"
            secrets["apt_auth"].write_text(f"machine {machine} login {user} password {password}\n")
        if self.certificates:
            secrets["ca"] = Path(self.certificates)
        return secrets
