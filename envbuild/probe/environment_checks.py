"""Checks of what surrounds torch: packages, the compiler, extensions, other users and the team's scripts."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from typing import Any

from .architectures import release
from .binary.elf import Library, read_architectures, read_library
from .conda_checks import conda_distributions
from .inventory import other_python_packages, system_facts
from .libraries import open_library
from .outcomes import NO_GPU, CheckWarning, Context, Failure, NotApplicable, last_lines, require
from .packages.installed import Distribution, canonical, distributions
from .packages.modules import top_level_modules
from .torch_checks import require_targets

_UNKNOWN_UID = 54321
_AS_UNKNOWN_USER = """
import getpass, os, tempfile, torch
getpass.getuser()
cache = os.path.expanduser("~/.cache")
os.makedirs(cache, exist_ok=True)
tempfile.TemporaryFile(dir=cache).close()
"""
_SKIP_STATUS = 77
_OF_TORCH = re.compile(r"torch(vision|audio)?|nvidia-.*|(pytorch-)?triton|cuda-toolkit")
_WHICH_TORCH = "import importlib.util as u, sys; s = u.find_spec('torch'); print(sys.version, s and s.origin)"


def _run(command: list[str], **options: Any) -> tuple[int, str]:
    """Run a command, and return its exit status and all that it printed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    return done.returncode, done.stdout.decode(errors="replace")


def _failure_or_warning(context: Context, problem: str) -> Exception:
    """A failure in envbuild's own images, of which it promises these things. Other images only get a warning."""
    return Failure(problem) if context.built_by_envbuild else CheckWarning(problem)


def _same_version(installed: str, locked: str) -> bool:
    # A local suffix may be in the file name only, and a build may add one (0.1+cu121).
    both_local = "+" in installed and "+" in locked
    if both_local:
        return installed.lower() == locked.lower()
    return _comparable(installed) == _comparable(locked)


def _comparable(version: str) -> tuple[list[int], list[str]]:
    """A version's numbers and its dev or post marks, so that 1.0 equals 1.0.0+cu121."""
    public = version.split("+")[0]
    without_final_zeros = re.sub(r"(\.0+)+$", "", public)
    numbers = [int(part) for part in re.findall(r"\d+", without_final_zeros)]
    return numbers, re.findall("dev|post", public)


def check_packages(context: Context) -> str:
    """The installed packages are those of the lock. They and the system's packages are added to the facts."""
    installed = {name: found.version for name, found in distributions().items()}
    context.facts["packages"] = installed
    context.facts.update(system_facts())
    if not context.built_by_envbuild:
        raise NotApplicable(f"{len(installed)} installed; there is no lock to compare them with")
    context.facts["other_packages"] = other_python_packages()
    locked = context.expected["packages"]
    changed = [
        f"{name} is {installed.get(name, 'missing')}, locked as {version}"
        for name, version in sorted(locked.items())
        if name not in installed or not _same_version(installed[name], version)
    ]
    require(not changed, "; ".join(changed) + ". Install packages through `packages`, not in a `run` step")
    extra = sorted(set(installed) - set(locked) - conda_distributions())
    if extra:
        raise CheckWarning(f"not in the lock, so not reproducible: {', '.join(extra)}")
    return f"all {len(locked)} are as locked"


def check_requirements(context: Context) -> str:
    """`pip check` finds no requirement that is not met."""
    if not importlib.util.find_spec("pip"):
        raise NotApplicable("pip is not installed")
    status, output = _run([sys.executable, "-m", "pip", "check", "--disable-pip-version-check", "--no-cache-dir"])
    # pip also objects to the platform tags inside some of NVIDIA's wheels, which work.
    unmet = re.findall(r"^(.* (?:requires|has requirement) ([\w.-]+).*)$", output, re.MULTILINE)
    overridden = context.expected.get("overrides", ())
    projects = context.expected.get("projects", ())
    broken = []
    for line, required in unmet:
        follows_the_profile = canonical(line.split()[0]) in projects and _OF_TORCH.fullmatch(canonical(required))
        if canonical(required) not in overridden and not follows_the_profile:
            broken.append(line)
    if broken:
        raise _failure_or_warning(context, " ".join(broken[:5]))
    if unmet:
        return "every package has what it requires, except where the profile says otherwise"
    if status and "not supported on this platform" not in output:
        raise CheckWarning(f"pip check did not run: {last_lines(output)}")
    return "every package has what it requires"


def check_path(context: Context) -> str:
    """`python` and `python3` on PATH are the Python under test, since those are what users start."""
    if not context.built_by_envbuild:
        raise NotApplicable("only envbuild's own images are checked")
    ours = _run([sys.executable, "-c", _WHICH_TORCH])
    for name in ("python", "python3"):
        found = shutil.which(name)
        if found is None:
            raise Failure(f"there is no `{name}` on PATH; put {os.path.dirname(sys.executable)} on it")
        if found != sys.executable and _run([found, "-c", _WHICH_TORCH]) != ours:
            raise Failure(
                f"`{name}` is {found}, which does not have this Python and this torch. "
                f"Put {os.path.dirname(sys.executable)} before it on PATH"
            )
    return f"`python` is {shutil.which('python')}"


def check_compiler(context: Context) -> str:
    has_torch_compile = release(context.facts.get("torch", "")) >= (2,)
    if not context.expected.get("compiler", has_torch_compile):
        raise NotApplicable("not asked for")
    for compiler, name in (("gcc", "probe.c"), ("g++", "probe.cpp")):
        if not shutil.which(compiler):
            raise _failure_or_warning(context, f"there is no {compiler}, which torch.compile needs")
        with tempfile.TemporaryDirectory() as folder:
            with open(os.path.join(folder, name), "w") as source:
                source.write("#include <Python.h>\nlong version(void) { return PY_VERSION_HEX; }\n")
            include = "-I" + sysconfig.get_paths()["include"]
            status, output = _run([compiler, "-shared", "-fPIC", include, name, "-o", "probe.so"], cwd=folder)
        if status:
            raise _failure_or_warning(context, f"{compiler} cannot compile against Python.h: {last_lines(output, 4)}")
    return "gcc and g++ compile against Python.h"


def _become_unknown_user() -> None:
    os.setgroups([])
    os.setgid(_UNKNOWN_UID)
    os.setuid(_UNKNOWN_UID)


def check_any_user(context: Context) -> str:
    """torch imports for a user with no passwd entry and no home, as on a cluster."""
    if os.getuid() != 0:
        raise NotApplicable("only root can try another uid")
    env = {name: value for name, value in os.environ.items() if name not in ("USER", "LOGNAME")}
    who = f"uid {_UNKNOWN_UID}, with no passwd entry and no home"
    try:
        command = [sys.executable, "-c", _AS_UNKNOWN_USER]
        status, output = _run(command, env=dict(env, HOME="/"), cwd="/", preexec_fn=_become_unknown_user)
    except subprocess.SubprocessError as error:
        raise NotApplicable("this container may not change its uid") from error
    except PermissionError as error:
        status, output = 1, str(error)
    if status:
        raise _failure_or_warning(context, f"torch does not work for {who}: {last_lines(output, 1)}")
    if os.statvfs("/").f_flag & os.ST_RDONLY:
        return f"works for {who}, on a read-only root"
    return f"works for {who}"


def check_extension(context: Context, name: str) -> str:
    """A compiled extension loads beside this torch, imports, and has kernels for the targets."""
    import torch  # noqa: F401 (its libraries must be loaded first)

    distribution = distributions().get(name)
    if distribution is None:
        raise Failure("it is not installed")
    files = [path for path in distribution.files() if not path.startswith("..")]
    binaries = [os.path.join(os.path.dirname(distribution.folder), path) for path in files if path.endswith(".so")]
    libraries = {path: read_library(path) for path in binaries}
    lacks_driver = not _load_torch_libraries(libraries)
    skips = context.expected.get("skip_imports", ())
    modules = [module for module in _compiled_modules(distribution) if module not in skips]
    if name in map(canonical, skips):
        modules = []
    if not lacks_driver:
        for module in modules:
            importlib.import_module(module)
    kernels = {path: read_architectures(path) for path in binaries}
    kernels = {path: found for path, found in kernels.items() if found}
    details = {require_targets(context, found, os.path.basename(path)) for path, found in kernels.items()}
    if not kernels:
        raise CheckWarning(
            "it imports, but holds no CUDA kernels; its setup.py may need a variable in `env` to build them"
        )
    context.facts.setdefault("extensions", {})[name] = next(iter(kernels.values()))
    state = "imports" if modules else "loads"
    if lacks_driver:
        state = "needs the driver to import"
    return "; ".join([state, *sorted(details)])


def _load_torch_libraries(libraries: dict[str, Library]) -> bool:
    """Load each library that links against torch. Return False if one of them waits only for the driver."""
    all_loaded = True
    for path, library in libraries.items():
        if any(needed.startswith("libtorch") for needed in library.needed):
            try:
                if not open_library(path):
                    all_loaded = False
            except Failure as error:
                raise Failure(f"{error}. It was built for another torch or C++ ABI") from error
    return all_loaded


def _compiled_modules(distribution: Distribution) -> list[str]:
    """The top-level modules that hold a binary, or failing that, all."""
    modules = top_level_modules(distribution)
    compiled = {re.split(r"[./]", path)[0] for path in distribution.files() if path.endswith(".so")}
    return [module for module in modules if module.partition(".")[0] in compiled] or modules


def check_script(context: Context, path: str) -> str:
    """One of the profile's `checks` scripts exits 0. It is skipped if it exits 77, or needs a GPU that is hidden."""
    with tempfile.TemporaryDirectory() as folder:
        # Unbuffered, so that what it printed comes before the error that ended it.
        status, output = _run([sys.executable, "-u", path], cwd=folder)
    if status == _SKIP_STATUS:
        raise NotApplicable(last_lines(output, 1) or "the script skipped itself")
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") == ""
    if status == 1 and hidden and NO_GPU.match(_final_exception(output)):
        raise NotApplicable(f"it needs a GPU: {_final_exception(output)}")
    require(status == 0, f"exit status {status}: {last_lines(output)}")
    return last_lines(output, 1) or "exit status 0"


def _final_exception(output: str) -> str:
    """The line that names the exception of the last traceback, or ""."""
    _, found, traceback = output.rpartition("Traceback (most recent call last):\n")
    lines = [line for line in traceback.splitlines() if line and not line[0].isspace()]
    return lines[0] if found and lines else ""
