"""Prepares the process in which pyproject-hooks calls one hook of a build backend.

Runs as a script, in the project's folder, beside its build tools. Its arguments are a request in JSON, and then the
script of pyproject-hooks with its own arguments.

An extension's setup.py imports torch, and the host has none. It gets a stand-in that is only good for describing
the build; validation later compares the real build's requirements with what is installed.
"""

import importlib
import importlib.abc
import importlib.machinery
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any


class _StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports mocks in place of torch and its like. It is the last finder, so it answers only for what is missing."""

    def __init__(self, attributes: dict[str, dict[str, Any]]) -> None:
        self.attributes = attributes

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        wanted = name.partition(".")[0] in ("torch", "numpy", "pkg_resources")
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if wanted else None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Any:
        from unittest.mock import MagicMock  # slow to import, and only extensions need it

        return MagicMock(**self.attributes.get(spec.name, {}))

    def exec_module(self, module: Any) -> None:
        pass


def _stand_in_for_torch(version: str, cuda: str, folder: Path) -> None:
    """Let a setup.py import this torch, and find an nvcc of this CUDA release in the folder."""
    import setuptools
    from packaging.version import parse
    from setuptools.command.build_ext import build_ext

    class BuildExtension(build_ext):  # type: ignore[misc]
        @classmethod
        def with_options(cls, **options: Any) -> type:
            return cls

    def extension(name: str, sources: list[str], *arguments: Any, **options: Any) -> Any:
        return setuptools.Extension(name, [])

    nvcc = folder / "bin" / "nvcc"
    nvcc.parent.mkdir(exist_ok=True)
    nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {cuda}, V{cuda}.0'\n")
    nvcc.chmod(0o755)
    os.environ.update(CUDA_HOME=str(folder), FORCE_CUDA="1")
    version_info = {"cuda": cuda, "hip": None}
    builders = {"CUDAExtension": extension, "CppExtension": extension, "BuildExtension": BuildExtension}
    attributes: dict[str, dict[str, Any]] = {
        "torch": {"__version__": version, "cuda.is_available.return_value": False},
        "torch.version": version_info,
        "torch.utils.cpp_extension": {
            **builders,
            "CUDA_HOME": str(folder),
            "ROCM_HOME": None,
            "IS_HIP_EXTENSION": False,
        },
        "numpy": {"get_include.return_value": str(folder)},
        "pkg_resources": {"parse_version": parse, "DistributionNotFound": LookupError},
    }
    sys.meta_path.append(_StandIns(attributes))
    for name in ("torch.version", "torch.utils.cpp_extension"):
        importlib.import_module(name)


def main() -> None:
    request, sys.argv = json.loads(sys.argv[1]), sys.argv[2:]
    folder = Path(request["folder"])
    # As with uv, which builds it in the image, the backend need not lie in `backend-path`. This script's folder goes,
    # whose modules could shadow others.
    sys.path[:1] = request["backend_path"]
    os.environ.update(request["variables"])
    others = os.path.dirname(sys.executable) if request["hide_programs"] else os.environ["PATH"]
    os.environ["PATH"] = str(folder / "programs") + os.pathsep + others
    if request["hide_programs"]:
        os.environ["MATURIN_NO_INSTALL_RUST"] = "1"  # or it asks for a tool that downloads Rust, which no build can do
    if request["scm_version"]:
        os.environ["SETUPTOOLS_SCM_PRETEND_VERSION"] = request["scm_version"]
    if request["torch"]:
        _stand_in_for_torch(request["torch"], request["cuda"], folder)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as error:
        sys.exit(error.code or "the build backend ended its process, and gave no answer")


if __name__ == "__main__":
    main()
