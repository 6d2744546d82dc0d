"""Which CUDA libraries really load, and from where."""

from __future__ import annotations

import contextlib
import ctypes
import filecmp
import glob
import importlib.util
import os
import re

from ..binary.elf import read_library
from ..binary.loader import search_path
from ..outcomes import CheckContext, CheckWarning, Failure, NotApplicable, require

_CUDA_LIBRARY = re.compile(r"lib(cudnn|cublas|cudart|cufft|curand|cusolver|cusparse|nccl|nvJitLink|nvrtc)[^/]*\.so")
# Every nvidia/cuda base puts its own libcudart on the loader path.
_HARMLESS_TO_SHADOW = "libcudart"
_COMPAT = "/usr/local/cuda/compat"  # NVIDIA's toolkit puts this on the loader path by itself
_SHADOW_FIX = "remove that folder from LD_LIBRARY_PATH, or the library from the image"


def loaded(pattern: re.Pattern[str] = _CUDA_LIBRARY) -> list[str]:
    """The paths of the libraries in this process whose file names match the pattern."""
    with open("/proc/self/maps") as maps:
        paths = {line.split(None, 5)[-1].strip() for line in maps}
    return sorted(path for path in paths if pattern.match(os.path.basename(path)))


def bundled() -> dict[str, str]:
    """The CUDA libraries that came in wheels, by file name."""
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        return {}
    site = glob.escape(os.path.dirname(os.path.dirname(spec.origin)))
    paths = glob.glob(site + "/nvidia/*/lib/*.so*") + glob.glob(site + "/torch/lib/*.so*")
    paths.sort(key=os.path.islink, reverse=True)  # of two with one name, the file wins over the link
    return {os.path.basename(path): path for path in paths if _CUDA_LIBRARY.match(os.path.basename(path))}


def _shadowing_file(own: str) -> str | None:
    """A different file of the same name on LD_LIBRARY_PATH."""
    for folder in search_path():
        other = os.path.join(folder, os.path.basename(own))
        if os.path.isfile(other):
            return None if os.path.samefile(other, own) or filecmp.cmp(other, own, shallow=False) else other
    return None


def shadowing_hint() -> str:
    """A sentence to add to an error, if other files hide the wheels' libraries. Otherwise it is empty."""
    shadows = []
    for name, own in sorted(bundled().items()):
        if not name.startswith(_HARMLESS_TO_SHADOW):
            other = _shadowing_file(own)
            if other:
                shadows.append(f"{other} shadows {own}")
    return f". {'; '.join(shadows[:3])}: {_SHADOW_FIX}" if shadows else ""


def check_cuda_libraries(context: CheckContext) -> str:
    """The CUDA libraries that torch has loaded are the wheels' own, or copies of them."""
    own, paths = bundled(), loaded()
    context.facts["libraries"] = paths
    own_files = {os.path.realpath(path) for path in own.values()}
    outside = [path for path in paths if path not in own_files]
    shadows = []
    for path in outside:
        for name, own_path in own.items():
            takes_its_place = os.path.basename(path).startswith(name) and not name.startswith(_HARMLESS_TO_SHADOW)
            if takes_its_place and not filecmp.cmp(path, own_path, shallow=False):
                shadows.append(f"{path} was loaded in place of {own_path}")
    if shadows:
        text = "; ".join(shadows)
        outcome = Failure if "libcudnn" in text else CheckWarning
        raise outcome(f"{text}: {_SHADOW_FIX}")
    if not paths:
        raise NotApplicable("torch loaded no CUDA library")
    return ", ".join([f"{len(paths) - len(outside)} loaded from the wheels", *outside])


def check_cudnn_libraries(context: CheckContext) -> str:
    """Every part of cuDNN loads. cuDNN itself opens them by name at first use, some only in a backward pass."""
    main = [path for path in loaded() if re.match(r"libcudnn(-\w+)?\.so", os.path.basename(path))]
    if not main:
        raise NotApplicable("cuDNN is linked into torch itself")
    folder = os.path.dirname(main[0])
    parts = sorted(glob.glob(glob.escape(folder) + "/libcudnn_*.so.[0-9]"))
    if not read_library(main[0]).prefers_own_path:
        for part in parts:
            other = _shadowing_file(part)
            require(other is None, f"{other} shadows {part}: {_SHADOW_FIX}")
    waiting = [part for part in parts if not open_library(part)]
    note = f"; {len(waiting)} more need the driver" if waiting else ""
    return f"{len(parts) - len(waiting)} parts load from {folder}{note}"


def open_library(path: str) -> bool:
    """Load a library, or fail. Return False if all that it lacks is the driver, which the host supplies."""
    try:
        ctypes.CDLL(path)
        return True
    except OSError as error:
        require(str(error).startswith("libcuda.so.1:"), f"{path} does not load: {error}")
    if not os.path.isabs(path):  # only a name, so there is no file to read
        return False
    # The loader stops at the first missing library, so look for the others one by one.
    for name in read_library(path).needed:
        beside = os.path.join(os.path.dirname(path), name)
        if name != "libcuda.so.1":
            open_library(beside if os.path.exists(beside) else name)
    return False


def check_loader_path(context: CheckContext) -> str:
    """No folder on the loader path holds a libcuda that could hide the host's."""
    stubs, compat = _on_loader_path("stubs"), _on_loader_path("compat", holding="libcuda.so*")
    require(not stubs, f"{stubs}: its empty libraries can hide the real driver; remove it")
    # The image then admits older drivers, and the toolkit would load these in their place.
    if context.expected.get("cuda_compat") is False and glob.glob(_COMPAT + "/libcuda.so.*"):
        raise Failure(
            f"{_COMPAT} holds a libcuda, which fails on GeForce cards with an older driver (error 804). "
            "Remove it in a `run` step, or set `cuda_compat: true` if the image is for data-centre cards"
        )
    if compat:
        raise CheckWarning(
            f"{compat}: its libcuda fails on GeForce cards and newer drivers (errors 803, 804); remove it"
        )
    return "no CUDA stubs or compat folder on it"


def _on_loader_path(name: str, holding: str = "") -> str:
    """A sentence that says how a folder of this name, with such a file, is on the loader path. Empty if none is."""
    folders = [(folder, "LD_LIBRARY_PATH") for folder in search_path()]
    for config in ["/etc/ld.so.conf", *sorted(glob.glob("/etc/ld.so.conf.d/*.conf"))]:
        # The container toolkit writes these at start, after it has checked that the driver suits them.
        if not re.match(r"(00|zz)-(compat|nvcr)", os.path.basename(config)):
            with contextlib.suppress(OSError), open(config) as lines:
                folders += [(line.strip(), config) for line in lines if line.startswith("/")]
    for folder, source in folders:
        has_the_file = not holding or glob.glob(os.path.join(glob.escape(folder), holding))
        if os.path.basename(folder.rstrip("/")) == name and has_the_file:
            return f"{folder} is on the loader path ({source})"
    return ""
