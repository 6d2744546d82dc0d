"""What an image asks of the host's driver, and where it looks for that.

nvidia/cuda demands a driver of its own CUDA. Where the host's is older, NVIDIA's toolkit loads the base's
forward-compatibility libraries in its place, and those refuse GeForce cards. A wheel needs neither.
"""

import re

from envbuild.common.errors import InputError
from envbuild.common.versions import numbers
from envbuild.lock.model import Lock
from envbuild.profile.model import Profile

# GKE mounts the driver here, and does not tell the loader. nvidia/cuda has these on its paths only up to 12.8.0.
MOUNTED_DRIVER = {"PATH": "/usr/local/nvidia/bin", "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64"}
# From here on, a program runs on every driver of its major CUDA.
_FIRST_WITH_MINOR_COMPATIBILITY = 11


def keeps_compat(profile: Profile, lock: Lock) -> bool:
    """Whether the image has the base's forward-compatibility libraries. A child has them if its parent asked."""
    is_wanted = profile.cuda_compat or _names_compat(profile)
    if lock.parent is None or not lock.parent.settles_driver:
        return is_wanted
    if is_wanted and not lock.parent.cuda_compat:
        raise InputError(
            f"the profile asks for CUDA's compat libraries, and {lock.parent.name} was built without them",
            "set `cuda_compat: true` in that image's profile and publish it again, or do without them here",
            profile.place("cuda_compat"),
        )
    return bool(lock.parent.cuda_compat)


def _names_compat(profile: Profile) -> bool:
    """Whether the profile relies on those libraries in another way. Removing them would then undo what it says."""
    folders = profile.env.get("LD_LIBRARY_PATH", "").split(":")
    is_on_the_path = any(re.fullmatch(r"/usr/local/cuda[\d.-]*/compat(/.*)?", folder) for folder in folders)
    return is_on_the_path or any(package.startswith("cuda-compat") for package in profile.apt)


def is_settled_by_parent(lock: Lock) -> bool:
    """Whether the image inherits all this. Any other parent is still as its base was."""
    return lock.parent is not None and lock.parent.settles_driver


def removes_compat(profile: Profile, lock: Lock) -> bool:
    return not keeps_compat(profile, lock) and not is_settled_by_parent(lock)


def driver_variables(profile: Profile, lock: Lock) -> dict[str, str]:
    """The least that the wheel needs. An empty value would not do: the toolkit then asks for the base's CUDA."""
    if not removes_compat(profile, lock):
        return {}
    major = numbers(lock.cuda)[0]
    oldest = f"{major}.0" if major >= _FIRST_WITH_MINOR_COMPATIBILITY else lock.cuda
    return {"NVIDIA_REQUIRE_CUDA": f"cuda>={oldest}"}
