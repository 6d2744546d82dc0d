"""The login for a registry."""

import json
import os
from dataclasses import dataclass
from typing import Any

import docker.auth
import docker.errors
from docker.credentials import StoreError

from envbuild.common.errors import HostError
from envbuild.common.masking import remember


@dataclass(frozen=True, repr=False)
class Login:
    """A user and a password, or a token to exchange for access. All are empty where there is no login."""

    username: str = ""
    password: str = ""
    identity_token: str = ""

    def for_engine(self, registry: str) -> dict[str, str]:
        fields = {"username": self.username, "password": self.password, "identitytoken": self.identity_token}
        given = {key: value for key, value in fields.items() if value}
        return {**given, "serveraddress": registry} if given else {}


def find_login(registry: str) -> Login:
    """Look in DOCKER_AUTH_CONFIG, then GitLab's variables, then the Docker config and its credential helpers."""
    try:
        entry = _from_variable(registry) or _from_gitlab(registry)
        entry = entry or docker.auth.load_config().resolve_authconfig(registry)
    except (StoreError, docker.errors.DockerException, ValueError) as error:
        fix = "repair the credential helper, the Docker config or DOCKER_AUTH_CONFIG"
        raise HostError(f"cannot read the login for {registry}: {error}", fix) from error
    fields = {key.lower(): value for key, value in (entry or {}).items() if value}
    login = Login(fields.get("username", ""), fields.get("password", ""), fields.get("identitytoken", ""))
    remember(login.password)
    remember(login.identity_token)
    return login


def _from_variable(registry: str) -> Any:
    config = os.environ.get("DOCKER_AUTH_CONFIG")
    if not config:
        return None
    return docker.auth.load_config(config_dict=json.loads(config)).resolve_authconfig(registry)


def _from_gitlab(registry: str) -> dict[str, str] | None:
    if os.environ.get("CI_REGISTRY") != registry or not os.environ.get("CI_REGISTRY_USER"):
        return None
    return {"username": os.environ["CI_REGISTRY_USER"], "password": os.environ.get("CI_REGISTRY_PASSWORD", "")}
