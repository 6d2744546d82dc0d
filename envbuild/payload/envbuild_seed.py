"""Applies ENVBUILD_SEED and ENVBUILD_DETERMINISTIC as random, numpy and torch are imported.

Imported at start-up by envbuild.pth. Without those variables it does nothing.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would slow every start of Python
if TYPE_CHECKING:
    from typing import Any

_SEED = os.environ.get("ENVBUILD_SEED")
_DETERMINISTIC = os.environ.get("ENVBUILD_DETERMINISTIC")


def _configure(module: Any) -> None:
    is_torch = module.__name__ == "torch"
    if _SEED and is_torch:
        module.manual_seed(int(_SEED))
    elif _SEED:
        module.seed(int(_SEED))
    if _DETERMINISTIC and is_torch:
        module.backends.cudnn.benchmark = False
        module.backends.cudnn.deterministic = True
        if hasattr(module, "use_deterministic_algorithms"):
            module.use_deterministic_algorithms(True)
        else:  # torch 1.7
            module.set_deterministic(True)


class _AfterImport:
    """An import hook that configures each of the three modules as soon as it has run."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in ("random", "numpy.random", "torch"):
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_configure(module: Any) -> None:
                execute(module)
                _configure(module)

            spec.loader.exec_module = execute_and_configure
        return spec


if _SEED or _DETERMINISTIC:
    sys.meta_path.insert(0, _AfterImport())
    if "random" in sys.modules:
        _configure(sys.modules["random"])
