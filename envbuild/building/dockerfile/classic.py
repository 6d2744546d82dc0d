"""The engine's own builder, through the SDK. It needs only the socket, and has no mounts."""

from collections.abc import Iterator

import docker.errors

from envbuild.building.dockerfile.backend import BuildCall, StepFailed
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine
from envbuild.engine.errors import engine_errors
from envbuild.engine.transfers import Event, error_in


class Classic:
    has_mounts = False
    skips_stages = False

    def build(self, engine: Engine, call: BuildCall, progress: Progress) -> Iterator[str]:
        with engine_errors():
            for event in engine.watched(_events(engine, call), progress):
                if not event:
                    continue
                yield from event.get("stream", "").splitlines()
                if failure := error_in(event):
                    yield failure
                    raise StepFailed


def _events(engine: Engine, call: BuildCall) -> Iterator[Event]:
    try:
        yield from engine.api.build(
            path=str(call.context),
            tag=call.tag,
            target=call.target or None,
            buildargs=dict(call.arguments),
            network_mode=call.network or None,
            nocache=call.no_cache,
            platform=str(call.platform),
            rm=True,
            forcerm=True,
            decode=True,
        )
    except docker.errors.APIError as error:
        yield {"error": str(error.explanation)}
