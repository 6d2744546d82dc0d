"""Which GPUs a set of kernels runs on. `check` and the probe share this rule."""

from __future__ import annotations

import re
from typing import Collection, Iterable, Mapping, NamedTuple

# Jetson parts run only their own kernels, until CUDA 13.2 admits 7.2 and 8.7 to the general rule.
_INTEGRATED = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)}


class Kernels(NamedTuple):
    """The architecture whose kernels a card runs. If they are only PTX, the driver compiles them at first use."""

    architecture: str
    compiled_by_driver: bool


def release(text: str) -> tuple[int, ...]:
    """``"8.6+PTX"`` gives ``(8, 6)``."""
    found = re.match(r"\d+(\.\d+)*", text)
    return tuple(int(part) for part in found.group().split(".")) if found else ()


def cudnn_release(number: int) -> tuple[int, int, int]:
    """8902 is 8.9.2. From cuDNN 9 on there is one more digit: 90100 is 9.1.0."""
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return major, rest // 100, rest % 100


def from_flags(flags: Iterable[str]) -> list[str]:
    """`sm_86 compute_86` becomes `8.6+PTX`, as TORCH_CUDA_ARCH_LIST spells it."""
    has_ptx: dict[str, bool] = {}
    for kind, major, minor, suffix in re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(flags)):
        name = f"{major}.{minor}{suffix}"
        has_ptx[name] = has_ptx.get(name, False) or kind == "compute"
    return [f"{name}+PTX" if has_ptx[name] else name for name in sorted(has_ptx, key=release)]


def kernels_for(architectures: Iterable[str], capability: str, cuda: str = "") -> Kernels | None:
    """The best of these architectures for a card, or None if the card runs none of them.

    A cubin, which is machine code, for X.y runs on X.z where z >= y. Only PTX reaches a later major.
    """
    card = release(capability)
    integrated = _INTEGRATED - {(7, 2), (8, 7)} if release(cuda) >= (13, 2) else _INTEGRATED
    ptx = None
    for architecture in sorted(architectures, key=release, reverse=True):
        built, name = release(architecture), architecture.split("+")[0]
        if built == card:
            return Kernels(name, compiled_by_driver=False)
        if built > card or name.endswith("a"):  # 9.0a uses features of that one chip
            continue
        if built[0] == card[0] and card not in integrated and built not in _INTEGRATED:
            return Kernels(name, compiled_by_driver=False)
        if architecture.endswith("+PTX"):
            ptx = ptx or Kernels(name, compiled_by_driver=True)
    return ptx


def missed_targets(architectures: Collection[str], targets: Iterable[Mapping[str, str]], cuda: str) -> str:
    """The targets that run none of these architectures, as in "A100 (8.0), T4 (7.5)". Empty if there are none."""
    missed = [target for target in targets if not kernels_for(architectures, target["capability"], cuda)]
    return ", ".join(f"{target['name']} ({target['capability']})" for target in missed)


def needs_numa_calls(nccl: tuple[int, ...]) -> bool:
    """Whether this NCCL makes system calls that Docker forbids, unless NCCL_CUMEM_HOST_ENABLE is 0."""
    return (2, 24) <= nccl[:3] <= (2, 26, 4)
