"""`export devcontainer`: a devcontainer.json that opens a folder in the image."""

import json
from pathlib import Path, PurePosixPath
from typing import Any

from envbuild.common import layout
from envbuild.common.errors import InputError
from envbuild.common.files import absolute, display_path, read_text, relative
from envbuild.operations.lock import lock_if_missing
from envbuild.profile.model import Profile
from envbuild.recipe.checkouts import checkout_variable
from envbuild.session.context import Context
from envbuild.session.targets import SifFile, Target

# Docker's 64 MB is too little for a DataLoader. This is only a limit: what is not used takes no memory.
_SHARED_MEMORY = "--shm-size=16g"
_GPUS = "--gpus=all"
_SETTINGS = {"python.defaultInterpreterPath": f"{layout.ENV_BIN}/python"}
_CUSTOMIZATIONS = {"vscode": {"extensions": ["ms-python.python"], "settings": _SETTINGS}}
_OTHER_KEYS = {"name", "image", "initializeCommand", "containerUser", "hostRequirements"}


def export_devcontainer(context: Context, target: Target, output: Path | None, *, with_gpus: bool) -> str:
    """The file's text, for the workspace that it is saved in, or else for the current folder."""
    if isinstance(target, SifFile):
        raise InputError(
            f"{display_path(target.path)} is a SIF, which no editor opens", "name its profile or its image"
        )
    name = target.name if isinstance(target, Profile) else target.path.rpartition("/")[2]
    configuration: dict[str, Any] = {"name": f"{name} (envbuild)", "image": str(target)}
    if isinstance(target, Profile):
        configuration |= _for_profile(context, target, _workspace_of(output))
    configuration["runArgs"] = [_SHARED_MEMORY]
    if with_gpus:
        # The requirement alone adds the GPUs only where the engine lists a runtime named nvidia.
        configuration["runArgs"].insert(0, _GPUS)
        configuration["hostRequirements"] = {"gpu": True}
    configuration["customizations"] = _CUSTOMIZATIONS
    return json.dumps(configuration, indent=2, ensure_ascii=False) + "\n"


def is_as_exported(path: Path) -> bool:
    """Whether the file has only what an export writes. People add comments, extensions, mounts and variables."""
    try:
        found = json.loads(read_text(path))
        return (
            found.pop("customizations") == _CUSTOMIZATIONS
            and set(found.pop("runArgs")) <= {_GPUS, _SHARED_MEMORY}
            and all(name.startswith("ENVBUILD_") for name in found.pop("containerEnv", ()))
            and all(mount["target"].startswith("/editable/") for mount in found.pop("mounts", ()))
            and set(found) <= _OTHER_KEYS
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        return False


def _workspace_of(output: Path | None) -> Path:
    """The folder that an editor opens to find the file: it is in .devcontainer/, below that, or at the top."""
    if output is None:
        return Path.cwd()
    path = absolute(output)
    if path.name == ".devcontainer.json":
        return path.parent
    return next((folder.parent for folder in path.parents[:2] if folder.name == ".devcontainer"), Path.cwd())


def _for_profile(context: Context, profile: Profile, workspace: Path) -> dict[str, Any]:
    locked = lock_if_missing(context, profile)
    # On the host, before the container starts. Without it, an engine that lacks the image would ask Docker Hub.
    build = ["envbuild", "build", relative(profile.path, workspace), "--name", profile.name, "--no-gpu"]
    configuration: dict[str, Any] = {"image": locked.local_name, "initializeCommand": build}
    user = locked.profile.user.partition(":")[0]
    if user and not user.isdigit():  # only a user who is named here gets the caller's uid
        configuration["containerUser"] = user
    variables, mounts = {}, []
    for package, folder in locked.checkouts.items():
        if folder.is_relative_to(workspace):
            inside = str(PurePosixPath("${containerWorkspaceFolder}", folder.relative_to(workspace)))
        else:
            inside = f"/editable/{package}"
            source = "${localWorkspaceFolder}/" + relative(folder, workspace)
            mounts.append({"type": "bind", "source": source, "target": inside})
        variables[checkout_variable(package)] = inside
    if variables:
        configuration["containerEnv"] = variables
    if mounts:
        configuration["mounts"] = mounts
    return configuration
