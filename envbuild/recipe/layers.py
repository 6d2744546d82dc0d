"""Which wheels share a layer."""

from dataclasses import dataclass

from envbuild.catalog import TORCH_FAMILY
from envbuild.lock.model import Lock, Package, with_dependencies
from envbuild.plan.model import ALWAYS_INSTALLED
from envbuild.recipe.steps import InstallWheels

# A layer of its own lets a wheel be pushed, pulled and cached by itself.
_LARGE_BYTES = 50_000_000
_MOST_LARGE_WHEELS = 24  # of one group, since an image may have about 125 layers
_CUDA_PREFIXES = ("nvidia-", "triton", "cuda-toolkit")


@dataclass(frozen=True)
class WheelGroups:
    """`stack` is NVIDIA's wheels and torch. `essentials` is the rest of what torch, its companions and pip need."""

    stack: tuple[InstallWheels, ...]
    essentials: tuple[InstallWheels, ...]
    packages: tuple[InstallWheels, ...]


def group_wheels(lock: Lock) -> WheelGroups:
    needed_by = {wheel.name: wheel.needed_by for wheel in lock.wheels}
    for_torch = with_dependencies(["torch"], needed_by)
    essential = with_dependencies([*ALWAYS_INSTALLED, *TORCH_FAMILY], needed_by)
    torch, cuda, essentials, packages = [], [], [], []
    for wheel in sorted(lock.wheels, key=lambda wheel: wheel.name):
        if wheel.name == "torch":
            torch.append(wheel)
        elif wheel.name in for_torch and wheel.name.startswith(_CUDA_PREFIXES):
            cuda.append(wheel)
        elif wheel.name in essential:
            essentials.append(wheel)
        else:
            packages.append(wheel)
    return WheelGroups((*_layers(cuda), InstallWheels("torch", tuple(torch))), _layers(essentials), _layers(packages))


def _layers(wheels: list[Package]) -> tuple[InstallWheels, ...]:
    largest = sorted(wheels, key=lambda wheel: wheel.size, reverse=True)[:_MOST_LARGE_WHEELS]
    large = {wheel.name for wheel in largest if wheel.size >= _LARGE_BYTES}
    layers = [InstallWheels(wheel.name, (wheel,)) for wheel in wheels if wheel.name in large]
    if small := tuple(wheel for wheel in wheels if wheel.name not in large):
        layers.append(InstallWheels("small-wheels", small))
    return tuple(layers)
