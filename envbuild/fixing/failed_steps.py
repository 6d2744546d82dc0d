"""The edits that a failed lock or build calls for, where its output leaves no doubt."""

import re
from collections.abc import Iterator

from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.fixing.edits import edited, merged
from envbuild.fixing.trials import Trials
from envbuild.lock.model import Lock
from envbuild.probe.fixes import ADD, REMOVE, Edit, Fix, add
from envbuild.probe.packages.programs import fix_for_program, missing_program
from envbuild.profile.model import Profile
from envbuild.resolve.advice.entries import is_in_own_file
from envbuild.resolve.wheels.uv import MOVE_TO_EXTENSIONS, tool_for
from envbuild.session.context import Context

_MOST_IN_A_ROW = 5  # a setup.py names its missing imports one at a time
_MISSING_HEADER = re.compile(r"fatal error: '?([\w./+-]+\.h\w*)'?:? (?:No such file|file not found)")
# The system package of each header, or of each folder of headers.
_HEADERS = {
    "mpi.h": "libopenmpi-dev",
    "zlib.h": "zlib1g-dev",
    "bzlib.h": "libbz2-dev",
    "lzma.h": "liblzma-dev",
    "zstd.h": "libzstd-dev",
    "lz4.h": "liblz4-dev",
    "snappy-c.h": "libsnappy-dev",
    "ffi.h": "libffi-dev",
    "jpeglib.h": "libjpeg-dev",
    "png.h": "libpng-dev",
    "sndfile.h": "libsndfile1-dev",
    "portaudio.h": "portaudio19-dev",
    "libaio.h": "libaio-dev",
    "numa.h": "libnuma-dev",
    "sqlite3.h": "libsqlite3-dev",
    "libpq-fe.h": "libpq-dev",
    "yaml.h": "libyaml-dev",
    "gmp.h": "libgmp-dev",
    "fftw3.h": "libfftw3-dev",
    "cblas.h": "libopenblas-dev",
    "crypt.h": "libcrypt-dev",
    "GL/osmesa.h": "libosmesa6-dev",
    "GL/glew.h": "libglew-dev",
    "GL/glu.h": "libglu1-mesa-dev",
    "GL/gl.h": "libgl-dev",
    "X11/Xlib.h": "libx11-dev",
    "EGL": "libegl-dev",
    "GLFW": "libglfw3-dev",
    "glm": "libglm-dev",
    "alsa": "libasound2-dev",
    "boost": "libboost-dev",
    "curl": "libcurl4-openssl-dev",
    "graphviz": "libgraphviz-dev",
    "gsl": "libgsl-dev",
    "openssl": "libssl-dev",
    "sparsehash": "libsparsehash-dev",
    "google/dense_hash_map": "libsparsehash-dev",
}
_OTHER_SIGNS = {
    r"can't find Rust compiler|Cargo, the Rust package manager, is not installed|'puccinialin'": add("conda", "rust"),
    r"Cannot (compile|link) MPI programs": add("apt", "libopenmpi-dev"),
    r"pg_config executable not found": add("apt", "libpq-dev"),
    r"CMake must be installed|No such file or directory: 'cmake'": add("build_packages", "cmake"),
}


def fix_for_error(context: Context, error: EnvbuildError, profile: Profile, lock: Lock | None) -> Fix | None:
    """The edits that answer the error, if there are any that can be locked."""
    try:
        edits = completed((), error, Trials(context, profile, lock))
    except HostError:  # the error stands without an index
        return None
    return Fix(edits) if edits else None


def with_fix(error: EnvbuildError, fix: Fix | None) -> EnvbuildError:
    """The error, with this fix in place of its general one."""
    if fix is None:
        return error
    exact = (InputError if isinstance(error, InputError) else EnvbuildError)(error.message, str(fix))
    exact.__cause__ = error
    return exact


def completed(edits: tuple[Edit, ...], error: EnvbuildError, trials: Trials) -> tuple[Edit, ...]:
    """The edits that led to this error, with those that it and the errors after it call for. Empty if none lock."""
    for _ in range(_MOST_IN_A_ROW):
        more = next(_edits_for(error, edited(trials.profile, edits)), ())
        if edited(trials.profile, (*edits, *more)) == edited(trials.profile, edits):  # then it has not helped
            break
        edits = merged((*edits, *more))
        result = trials.result(edits)
        if not isinstance(result, EnvbuildError):
            return edits
        error = result
    return ()


def _edits_for(error: EnvbuildError, profile: Profile) -> Iterator[tuple[Edit, ...]]:
    if isinstance(error, HostError):
        return
    log = re.sub(r"^ *\| ", "", error.message, flags=re.MULTILINE)
    if error.fix == MOVE_TO_EXTENSIONS:
        yield from _to_extensions(log, profile)
    for pattern, fix in _OTHER_SIGNS.items():
        if re.search(pattern, log):
            yield fix.edits
    for module in reversed(re.findall(r"No module named '([\w.]+)'", log)):
        if tool := tool_for(module):
            yield add("build_packages", tool).edits
    for header in _MISSING_HEADER.findall(log):
        if package := _HEADERS.get(header) or _HEADERS.get(header.partition("/")[0]):
            yield add("apt", package).edits
    if program := missing_program(log, is_installed=lambda name: False):
        yield tuple(edit for edit in fix_for_program(program).edits if edit.key == "apt")


def _to_extensions(message: str, profile: Profile) -> Iterator[tuple[Edit, ...]]:
    """The error starts with the entry's place, or names its package."""
    words = set(re.split(r"[\s=]+", message))
    for entry in profile.packages:
        if entry.name in words or entry.location in words - {""} or (entry.location and f"{entry.place}:" in words):
            text = entry.text(profile.folder)
            taken_out = [Edit(REMOVE, "packages", old=text)] if is_in_own_file(entry, profile) else []
            yield (*taken_out, Edit(ADD, "extensions", text))
