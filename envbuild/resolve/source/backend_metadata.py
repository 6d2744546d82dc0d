"""Asks a project's build backend for its metadata, or for what else its build requires.

Runs as a script, in the project's folder, beside its build tools.

An extension's setup.py imports torch, and the host has none. It gets a stand-in that is only good for describing
the build; validation later compares the real build's requirements with what is installed.
"""

import importlib
import importlib.abc
import importlib.machinery
import json
import os
import sys
import zipfile
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock


class _StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports mocks in place of torch and its like. It is the last finder, so it answers only for what is missing."""

    def __init__(self, attributes: dict[str, dict[str, Any]]) -> None:
        self.attributes = attributes

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        wanted = name.partition(".")[0] in ("torch", "numpy", "pkg_resources")
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if wanted else None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Any:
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
    nvcc.parent.mkdir()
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


def _hide_the_hosts_programs(programs: str) -> None:
    """A backend asks for cmake or ninja only where it finds none, and the image has none of this host's."""
    os.environ["PATH"] = programs + os.pathsep + os.path.dirname(sys.executable)
    os.environ["MATURIN_NO_INSTALL_RUST"] = "1"  # or it asks for a tool that downloads Rust, which no build can do


def _metadata(backend: Any, output: Path, settings: dict[str, Any] | None) -> bytes:
    arguments = [str(output), settings] if settings else [str(output)]
    if hasattr(backend, "prepare_metadata_for_build_wheel"):
        dist_info: str = backend.prepare_metadata_for_build_wheel(*arguments)
        return (output / dist_info / "METADATA").read_bytes()
    with zipfile.ZipFile(output / backend.build_wheel(*arguments)) as wheel:
        return wheel.read(next(name for name in wheel.namelist() if name.endswith(".dist-info/METADATA")))


def main() -> None:
    request = json.loads(sys.argv[1])
    output = Path(request["output"])
    sys.path[:1] = request["backend_path"]  # and this script's folder goes, whose modules could shadow others
    if Path(request["original"], ".git").exists():  # for versions that come from git
        Path(".git").symlink_to(Path(request["original"], ".git"))
    os.environ["PATH"] = request["programs"] + os.pathsep + os.environ["PATH"]
    if request["scm_version"]:
        os.environ["SETUPTOOLS_SCM_PRETEND_VERSION"] = request["scm_version"]
    if request["torch"]:
        _stand_in_for_torch(request["torch"], request["cuda"], output)
    module, _, attribute = request["backend"].partition(":")
    backend = importlib.import_module(module)
    backend = getattr(backend, attribute) if attribute else backend
    settings = request["config_settings"] or None
    if request["hooks"]:
        if not request["backend"].startswith("setuptools"):
            _hide_the_hosts_programs(request["programs"])
        hooks = [getattr(backend, name) for name in request["hooks"] if hasattr(backend, name)]
        answer = "".join(f"{line}\n" for hook in hooks for line in hook(settings)).encode()
    else:
        answer = _metadata(backend, output, settings)
    (output / "answer").write_bytes(answer)


if __name__ == "__main__":
    main()
