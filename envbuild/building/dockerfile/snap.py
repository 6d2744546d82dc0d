"""Docker from snap. Its `docker` command is confined: it reads no hidden folder of the home, and none outside that."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from envbuild.building.dockerfile.backend import BuildRequest
from envbuild.common.files import link_or_copy
from envbuild.store.workspace import scratch_folder


def is_from_snap(program: str) -> bool:
    """Every command of a snap is a link to `snap` itself."""
    path = shutil.which(program)
    return path is not None and os.path.basename(os.path.realpath(path)) == "snap"


@contextmanager
def readable_by(program: str, request: BuildRequest) -> Iterator[BuildRequest]:
    """The request, with its files where this program can read them for as long as the block lasts."""
    if not is_from_snap(program):
        yield request
        return
    with scratch_folder(Path.home() / "snap/docker/common/envbuild") as context:
        shutil.copytree(request.context, context, symlinks=True, copy_function=_link, dirs_exist_ok=True)
        # Beside the context, in a folder that only this user can enter.
        secrets = {name: context.with_name(f"secret-{name}") for name in request.secrets}
        for name, path in request.secrets.items():
            shutil.copy(path, secrets[name])
        yield replace(request, context=context, secrets=secrets)


def _link(source: str, target: str) -> None:
    link_or_copy(Path(source), Path(target))
    if not os.path.samefile(source, target):
        shutil.copystat(source, target)
