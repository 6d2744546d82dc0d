"""Which wheels share a layer. Layers go from heavy and stable to light and volatile."""

from dataclasses import dataclass

from envbuild.catalog import TORCH_FAMILY
from envbuild.lock.model import Lock, Package, with_dependencies

# A layer of its own lets a wheel be pushed, pulled and cached by itself.
_LARGE = 50_000_000
_MOST_LAYERS_A_STAGE = 24  # an image may have about 125
_ESSENTIAL = ("numpy", "pip", "setuptools", *TORCH_FAMILY)


@dataclass(frozen=True)
class Layer:
    """`folder` is in the build context, or, with a `stage`, in that build stage."""

    folder: str
    wheels: tuple[Package, ...] = ()
    stage: str = ""


def _with_dependencies(names: tuple[str, ...], lock: Lock) -> set[str]:
    return with_dependencies(names, {wheel.name: wheel.needed_by for wheel in lock.wheels})


def _split(stage: str, wheels: list[Package]) -> list[Layer]:
    wheels = sorted(wheels, key=lambda wheel: wheel.name)
    large = sorted((wheel for wheel in wheels if wheel.size >= _LARGE), key=lambda wheel: -wheel.size)[
        :_MOST_LAYERS_A_STAGE
    ]
    small = tuple(wheel for wheel in wheels if wheel not in large)
    layers = [Layer(f"{stage}/{wheel.name}", (wheel,)) for wheel in sorted(large, key=lambda wheel: wheel.name)]
    return [*layers, Layer(f"{stage}/small-wheels", small)] if small else layers


def plan_layers(lock: Lock) -> dict[str, list[Layer]]:
    of_torch, essential = _with_dependencies(("torch",), lock), _with_dependencies(_ESSENTIAL, lock)
    cuda = [w for w in lock.wheels if w.name in of_torch and w.name.startswith(("nvidia-", "triton", "cuda-toolkit"))]
    torch = tuple(wheel for wheel in lock.wheels if wheel.name == "torch")
    rest = [wheel for wheel in lock.wheels if wheel not in (*cuda, *torch)]
    return {
        "stack": [*_split("stack", cuda), Layer("stack/torch", torch)],
        "essentials": _split("essentials", [wheel for wheel in rest if wheel.name in essential]),
        "packages": _split("packages", [wheel for wheel in rest if wheel.name not in essential]),
    }
