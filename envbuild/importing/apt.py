"""Carries system packages over from a file that was written for another base, and often for an older system."""

import re
from collections.abc import Iterable

from envbuild.common.errors import InputError
from envbuild.common.yamltext import Node
from envbuild.importing.found import Found
from envbuild.profile.readers import read_apt

# The image has its own Python and CUDA, and the host has the driver.
_IN_THE_IMAGE = re.compile(
    r"(lib)?python[\d.]*(-.+)?|cuda(-.+)?|(lib)?nvidia-.+|lib(cudnn|nccl|cublas|nvinfer).*|linux-headers.*"
    r"|software-properties-common|apt-(utils|transport-https)|docker([.-].+)?"
)
_COMPILERS = re.compile(r"(gcc|g\+\+)(-[\d.]+)?")
# Names that newer systems have dropped, each with one that the old and the new have.
_RENAMED = {
    "libgl1-mesa-glx": "libgl1",
    "libegl1-mesa": "libegl1",
    "libgles2-mesa": "libgles2",
    "libasound2": "libasound2-dev",
    "libaio1": "libaio-dev",
    "libav-tools": "ffmpeg",
    "libpng12-dev": "libpng-dev",
    "libtiff5": "libtiff-dev",
    "libdc1394-22-dev": "libdc1394-dev",
    "libncurses5": "libncurses6",
    "netcat": "netcat-openbsd",
}


def read_apt_packages(names: Iterable[Node], found: Found) -> None:
    held = []
    for node in names:
        name, _, version = node.raw().partition("=")
        if _IN_THE_IMAGE.fullmatch(name):
            held.append(name)
        elif _COMPILERS.fullmatch(name):
            found.needs_compiler = True
        elif not _is_a_name(node.with_value(name)):
            found.leave_out(node, "if it is a package, list it under `apt`")
        elif found.has_other_apt_sources:
            found.leave_out(node, "it may come from a source that was added; if not, list it under `apt`")
        else:
            found.apt.append(_RENAMED.get(name, name))
            if version or name in _RENAMED:
                found.notes.append(f"assumed: apt's {found.apt[-1]} for {node.raw()}, which this system may lack")
    if held:
        found.notes.append(f"dropped, since the image or its host has its own: apt's {', '.join(held)}")


def _is_a_name(node: Node) -> bool:
    try:
        return read_apt(node) == (node.raw(),) and not node.raw().endswith(".deb")
    except InputError:
        return False
