"""Whether an engine can run the programs of a platform. It may be on another host, or in a virtual machine."""

import io
import os
import tarfile
from contextlib import suppress
from functools import cache

from envbuild.common.emulation import cannot_run, smallest_arm64_program
from envbuild.common.platform import LINUX_ARM64, Platform, find_platform
from envbuild.common.progress import SILENT
from envbuild.engine.client import Engine
from envbuild.engine.containers import StartFailed, container
from envbuild.engine.errors import engine_errors
from envbuild.engine.images import STAGE_PREFIX, remove_tag

_SECONDS = 60


def is_foreign(engine: Engine, platform: Platform) -> bool:
    return find_platform(engine.info.get("Architecture", "")) != platform


def can_run(engine: Engine, platform: Platform) -> bool:
    """amd64 is taken on trust, since Docker Desktop's Rosetta may not take so bare a program."""
    return not is_foreign(engine, platform) or platform != LINUX_ARM64 or _runs_arm64(engine)


def require_runnable(engine: Engine, platform: Platform, what: str = "") -> None:
    """`what` needs to run there."""
    if not can_run(engine, platform):
        raise cannot_run(platform, what, f"the engine at {engine.endpoint.host}")


@cache
def _runs_arm64(engine: Engine) -> bool:
    program, archive = smallest_arm64_program(), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        entry = tarfile.TarInfo("exit")
        entry.size, entry.mode = len(program), 0o755
        tar.addfile(entry, io.BytesIO(program))
    repository, tag = f"{STAGE_PREFIX}emulation", os.urandom(8).hex()
    with engine_errors():
        engine.api.import_image_from_data(archive.getvalue(), repository, tag)
    try:
        with container(engine, f"{repository}:{tag}", ["/exit"], {"network_mode": "none"}) as running:
            with suppress(StartFailed):
                running.start()
                return running.wait(SILENT, _SECONDS) == 0
            return False
    finally:
        remove_tag(engine, f"{repository}:{tag}")
