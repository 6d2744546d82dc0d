"""Containers that are always removed: now, or, if this process is killed, by the next one."""

import io
import os
import socket
import tarfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import docker.errors

from envbuild.common.errors import EnvbuildError
from envbuild.common.layout import LABEL_OWNER
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine, engine_errors
from envbuild.engine.streams import watched


class StartFailed(EnvbuildError):
    pass


def _this_machine() -> str:
    """Process IDs mean something only within one host and one PID namespace."""
    return f"{socket.gethostname()}/{os.readlink('/proc/self/ns/pid') if os.path.exists('/proc/self/ns/pid') else ''}"


def _remove_orphans(engine: Engine) -> None:
    for found in engine.api.containers(all=True, filters={"label": LABEL_OWNER}):
        machine, _, pid = found["Labels"][LABEL_OWNER].rpartition("/")
        if machine == _this_machine() and pid.isdigit():
            try:
                os.kill(int(pid), 0)
            except ProcessLookupError:
                with suppress(docker.errors.APIError):
                    engine.api.remove_container(found["Id"], v=True, force=True)
            except PermissionError:
                pass


class Container:
    def __init__(self, engine: Engine, identifier: str) -> None:
        self.api, self.id = engine.api, identifier

    def put(self, folder: str, files: Mapping[str, bytes]) -> None:
        """Into folders that any user may write to."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for parent in sorted({os.path.dirname(name) for name in files}):
                entry = tarfile.TarInfo(parent)
                entry.type, entry.mode = tarfile.DIRTYPE, 0o777
                tar.addfile(entry)
            for name, data in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))
        self.api.put_archive(self.id, folder, archive.getvalue())

    def read(self, path: str) -> bytes | None:
        try:
            chunks, _ = self.api.get_archive(self.id, path)
        except docker.errors.NotFound:
            return None
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as tar:
            member = tar.extractfile(tar.getmembers()[0])
            return member.read() if member else None

    def start(self) -> None:
        try:
            self.api.start(self.id)
        except docker.errors.APIError as error:
            raise StartFailed(str(error.explanation or error)) from error

    def wait(self, progress: Progress, limit: float = float("inf")) -> int | None:
        """The exit status, or None if it is still running after `limit` seconds."""

        def result() -> Iterator[dict[str, Any]]:
            yield self.api.wait(self.id)

        started = time.monotonic()
        for answer in watched(result(), progress):
            if answer is not None:
                return int(answer["StatusCode"])
            if time.monotonic() - started > limit:
                break
        return None

    def logs(self) -> str:
        return str(self.api.logs(self.id).decode(errors="replace"))


@contextmanager
def container(
    engine: Engine, image: str, command: list[str], host: Mapping[str, Any], **options: Any
) -> Iterator[Container]:
    """Created, not yet started. `host` holds the SDK's host-config arguments."""
    with engine_errors():
        _remove_orphans(engine)
        created = engine.api.create_container(
            image,
            entrypoint=command[:1],
            command=command[1:],
            labels={LABEL_OWNER: f"{_this_machine()}/{os.getpid()}"},
            host_config=engine.api.create_host_config(**host),
            healthcheck={"test": ["NONE"]},
            **options,
        )
        try:
            yield Container(engine, created["Id"])
        finally:
            with suppress(docker.errors.NotFound):
                engine.api.remove_container(created["Id"], v=True, force=True)


def capture(engine: Engine, image: str, command: list[str], progress: Progress) -> tuple[int | None, str]:
    """Run a short command, with no network and no GPU."""
    with container(
        engine, image, command, {"network_mode": "none"}, environment={"NVIDIA_VISIBLE_DEVICES": "void"}
    ) as running:
        try:
            running.start()
        except StartFailed as error:
            return 127, error.message
        return running.wait(progress, 900), running.logs()


def read_file(engine: Engine, image: str, path: str) -> bytes | None:
    with container(engine, image, ["true"], {"network_mode": "none"}) as created:
        return created.read(path)
