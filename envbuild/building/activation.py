"""The variables that `conda activate` would set for a profile's `conda` packages, such as JAVA_HOME.

An image has no step that activates anything, so they go into its configuration. Only a package's own script knows
them. So the packages are unpacked in a scratch folder, and bash runs the scripts there, with none of the user's
variables.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from envbuild.building.assembly.assembler import Assembler
from envbuild.building.assembly.conda import install_conda
from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.processes import run_program
from envbuild.probe.outcomes import last_lines
from envbuild.recipe.config import Variables
from envbuild.recipe.model import hash_of
from envbuild.recipe.steps import InstallConda
from envbuild.sources.fetch import fetch
from envbuild.store.workspace import scratch_folder

# These stand for the image's own folders, so that what a script puts before or after them can be told.
_OTHER_LIBRARIES = "/the-images-libraries"
_OTHER_PROGRAMS = "/usr/bin:/bin"
_SET_BY_BASH = ("PWD", "OLDPWD", "SHLVL")
# As in conda, a script that fails does not stop the others. The result goes to a file, since scripts may print.
_ACTIVATE = """
envbuild_result=$1 envbuild_env=$(type -P env)
for envbuild_script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    set --
    . "$envbuild_script"
done
"$envbuild_env" -0 >"$envbuild_result"
"""
_SECONDS = 300


def activation_for(assembler: Assembler) -> Variables:
    """What the recipe's `conda` packages set. The store remembers it."""
    step = next((one for one in assembler.recipe.steps_of(InstallConda) if one.beside), None)
    if step is None:
        return Variables()
    records, store = assembler.store.records, assembler.sources.store
    key = f"activation {hash_of((step.prefix, step.all_packages))}"
    if (known := records.read(key)) is not None:
        return Variables(**known)
    fetch(step.all_packages, assembler.sources, offline=assembler.offline)
    with scratch_folder(store.cache_dir) as scratch, tempfile.TemporaryDirectory() as short:
        # Through a link, since the store's path may hold a space, and many scripts do not quote their prefix.
        link = Path(short, "prefix")
        link.symlink_to(install_conda(step.all_packages, store, scratch, str(link)))
        activation = activate(link, step.prefix)
    records.write(key, asdict(activation))
    return activation


def activate(folder: Path, prefix: str) -> Variables:
    """What the packages in this folder set, with its path replaced by the one that it has in the image."""
    declared: dict[str, str] = {}
    for path in sorted(folder.glob("etc/conda/env_vars.d/*.json")):
        declared |= _declared_in(path)
    with tempfile.TemporaryDirectory() as home:
        before = {"PATH": f"{folder}/bin:{_OTHER_PROGRAMS}", "LD_LIBRARY_PATH": _OTHER_LIBRARIES}
        before |= {"CONDA_PREFIX": str(folder), "HOME": home}
        after = _after_scripts(folder, {**declared, **before}, Path(home))
    first, last, env = {}, {}, {}
    for name, value in sorted(after.items()):
        if value == before.get(name) or _is_bookkeeping(name) or home in value:  # the image's user has another home
            continue
        if name in ("PATH", "LD_LIBRARY_PATH"):
            start, _, end = value.partition(before[name])
            first[name], last[name] = start.strip(":"), end.strip(":")
        else:
            env[name] = value

    def in_the_image(values: Mapping[str, str]) -> dict[str, str]:
        real = os.path.realpath(folder)
        return {name: text.replace(real, prefix).replace(str(folder), prefix) for name, text in values.items() if text}

    return Variables(in_the_image(first), in_the_image(last), in_the_image(env))


def _declared_in(path: Path) -> dict[str, str]:
    try:
        return {name: str(value) for name, value in json.loads(path.read_bytes()).items()}
    except (ValueError, AttributeError) as error:
        message = f"a conda package's etc/conda/env_vars.d/{path.name} does not map names to values"
        raise EnvbuildError(message, "pin another release of that package under `conda`") from error


def _after_scripts(folder: Path, env: dict[str, str], home: Path) -> dict[str, str]:
    names = ", ".join(sorted(path.name for path in folder.glob("etc/conda/activate.d/*.sh")))
    if not names:
        return env
    bash, result = shutil.which("bash"), home / "variables"
    if bash is None:
        raise HostError(f"the activation scripts of the `conda` packages need bash ({names})", "install bash")
    command = [bash, "--norc", "-c", _ACTIVATE, "bash", str(result)]
    fix = "pin another release of that package under `conda`, or take it from `apt` or `packages`"
    try:
        done = run_program(command, folder=home, env=env, timeout=_SECONDS, one_stream=True)
    except subprocess.TimeoutExpired as error:
        raise EnvbuildError(f"an activation script of the `conda` packages does not end ({names})", fix) from error
    if done.returncode or not result.exists():
        said = last_lines(done.stdout)
        raise EnvbuildError(f"an activation script of the `conda` packages ends its shell ({names}): {said}", fix)
    entries = [entry.partition("=") for entry in result.read_bytes().decode(errors="replace").split("\0") if entry]
    return {name: value for name, _, value in entries}


def _is_bookkeeping(name: str) -> bool:
    """Whether the variable serves only bash, or the scripts that deactivate."""
    is_plain = name.isascii() and name.isidentifier()
    return not is_plain or name in _SET_BY_BASH or name.startswith("_") or "BACKUP" in name
