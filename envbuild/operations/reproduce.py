"""`reproduce`: build a lock again with no cache, and compare every file under /opt."""

import json
from dataclasses import dataclass

from envbuild.builders.dockerfile.stages import Assembler
from envbuild.common import layout
from envbuild.common.errors import EnvbuildError
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine, connect, engine_errors
from envbuild.engine.containers import capture
from envbuild.operations.render import locked_recipe
from envbuild.operations.targets import find_image
from envbuild.profile.model import Profile
from envbuild.settings import Settings

_LIST_FILES = """
import hashlib, json, os
for folder, folders, files in os.walk("/opt"):
    for name in files + folders:
        path = os.path.join(folder, name)
        digest = hashlib.sha256(os.fsencode(os.readlink(path)) if os.path.islink(path) else b"")
        if os.path.isfile(path) and not os.path.islink(path):
            with open(path, "rb") as stream:
                for block in iter(lambda: stream.read(1 << 20), b""):
                    digest.update(block)
        print(json.dumps([path, "%o %s" % (os.lstat(path).st_mode, digest.hexdigest())]))
"""


@dataclass(frozen=True)
class Comparison:
    files: int
    different: tuple[str, ...]


def _files_of(engine: Engine, image: str, progress: Progress) -> dict[str, str]:
    status, output = capture(engine, image, [f"{layout.ENV_BIN}/python", "-B", "-I", "-S", "-c", _LIST_FILES], progress)
    if status != 0:
        raise EnvbuildError(
            f"cannot list the files of {image}: {output[-300:]}", "compare with an image that envbuild built"
        )
    return dict(map(json.loads, output.splitlines()))


def reproduce(profile: Profile, against: str | None, settings: Settings, progress: Progress) -> Comparison:
    """`against` is any image, such as one that was published; by default the profile's own."""
    recipe, engine = locked_recipe(profile, settings, progress), connect(settings)
    assembler = Assembler(recipe, engine, progress)
    first = find_image(against, engine, progress)[0] if against else assembler.assemble()
    tag = recipe.stage_tag("image") + "-again"
    second = Assembler(recipe, engine, progress).from_scratch(tag)
    try:
        progress.step("comparing the files under /opt")
        one, other = _files_of(engine, first.id, progress), _files_of(engine, second.id, progress)
    finally:
        with engine_errors():
            engine.api.remove_image(tag)
    paths = one.keys() | other.keys()
    return Comparison(len(paths), tuple(sorted(path for path in paths if one.get(path) != other.get(path))))
