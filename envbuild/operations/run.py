"""`run`: a command in a target's image, as the caller, in the caller's folder."""

from envbuild.engine.interactive import Invocation, run_interactive
from envbuild.operations.context import Context
from envbuild.operations.known_failures import failure_of_image, warn_of_failure
from envbuild.operations.locate import Where, locate
from envbuild.operations.targets import Target


def run(context: Context, target: Target, invocation: Invocation) -> int:
    """Return the command's exit status."""
    local = locate(context, target, Where.ENGINE_OR_PULL)
    warn_of_failure(context, local.name, failure_of_image(context, local.image))
    return run_interactive(context.engine, local.image.id, invocation)
