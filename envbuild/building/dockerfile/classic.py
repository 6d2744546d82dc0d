"""The engine's own builder, through the SDK. It needs only the socket, and has no mounts."""

from collections.abc import Iterator

import docker.errors

from envbuild.building.dockerfile.backend import BuildRequest, StepFailed
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine
from envbuild.engine.errors import engine_errors
from envbuild.engine.transfers import Event, error_in


class Classic:
    macros = "classic.j2"
    has_secrets = False

    def build(self, engine: Engine, request: BuildRequest, progress: Progress) -> Iterator[str]:
        with engine_errors():
            for event in engine.watched(_events(engine, request), progress):
                if not event:
                    continue
                yield from event.get("stream", "").splitlines()
                if failure := error_in(event):
                    yield failure
                    raise StepFailed


def _events(engine: Engine, request: BuildRequest) -> Iterator[Event]:
    try:
        yield from engine.api.build(
            path=str(request.context),
            tag=request.tag,
            network_mode=request.network or None,
            nocache=request.no_cache,
            platform=str(request.platform),
            rm=True,
            forcerm=True,
            decode=True,
        )
    except docker.errors.APIError as error:
        yield {"error": str(error.explanation)}
