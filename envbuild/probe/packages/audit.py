"""Judges the binaries of every package by reading them. That finds what only a GPU, or a later call, would load."""

from __future__ import annotations

import os
import re
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Container, Iterator

from ..architectures import missed_targets, release
from ..binary.binaries import (
    TORCH_LIBRARY,
    TORCH_SYMBOL,
    Binary,
    is_built_for_numpy_1,
    missing_cuda_libraries,
    missing_variants,
    opened_by_name,
    read_binaries,
    unmet_needs,
)
from ..binary.elf import read_architectures, read_defined_versions, read_library, read_symbols
from ..binary.known_libraries import DRIVER, family, is_cuda, nvidia_wheel
from ..binary.loader import Loader, is_library, own_folders
from ..fixes import Finding, Fix, add, advice, profile_line
from ..outcomes import CheckContext
from .findings import few, fix_for_missing
from .installed import Distribution
from .modules import STRAY

# These come with torch, and have checks of their own. They also hold most of an image's bytes.
_TORCHS_OWN = re.compile(r"torch$|(pytorch-)?triton$|nvidia-(cu|nccl|nvjitlink|nvshmem|nvtx|nvvm|npp|nvjpeg)|cuda-")
NUMPY_1_FIX = add("constraints", "numpy<2")


def rebuild_fix(package: Distribution, ready: Container[str]) -> Fix:
    """`ready` are the extensions that the image has from their makers."""
    if package.name in ready:
        return advice("compile it here in place of its ready wheel, with `prebuilt: false`")
    line = profile_line("extensions", [package.name])
    return advice(f"take a wheel that was built for this image, or compile it here with {line}")


def too_new_fix(package: Distribution) -> Fix:
    return advice(
        f"take a manylinux wheel of {package.name}, list its source so that it is built on this base, "
        "or choose a newer system with `os`"
    )


class Audit:
    def __init__(self, context: CheckContext, installed: dict[str, Distribution]) -> None:
        self.context = context
        self.installed = installed
        self.ready = context.expected.get("ready", ())
        self.loader = Loader({name: _libraries_of(package) for name, package in installed.items()})
        self.present = self.loader.names()
        machine = read_library(os.path.realpath(sys.executable)).machine
        self.binaries = {
            name: [binary for binary in read_binaries(_binary_paths(package)) if binary.library.machine == machine]
            for name, package in installed.items()
        }
        self._versions: dict[str, list[str]] = {}
        self._symbols: dict[str, set[str]] = {}
        self._missing: dict[str, list[str]] = {}
        self._unloadable: dict[str, list[Finding]] = {}

    def unloadable(self, package: Distribution) -> list[Finding]:
        """Those of its findings that need none of the context's facts."""
        if package.name not in self._unloadable:
            self._unloadable[package.name] = [*self._missing_libraries(package), *self._missing_versions(package)]
        return self._unloadable[package.name]

    def findings(self, package: Distribution) -> list[Finding]:
        found = list(self.unloadable(package))
        if not _TORCHS_OWN.match(package.name):
            found += self.other_cuda(package)
            found += self._hidden_libraries(package)
            found += self._other_numpy(package)
            found += self._other_torch(package)
            found += self._missing_kernels(package)
        return found

    def uses_cuda(self, package: Distribution) -> bool:
        return any(binary.uses_cuda for binary in self.binaries[package.name])

    def has_numpy_2(self) -> bool:
        return "numpy" in self.installed and release(self.installed["numpy"].version) >= (2,)

    def missing(self, binary: Binary) -> list[str]:
        """The libraries that this binary links, and that are nowhere in the image."""
        if binary.path not in self._missing:
            folders = own_folders(binary.path)
            needed = [name for name in binary.library.needed if not DRIVER.match(name)]
            self._missing[binary.path] = [name for name in needed if not self.loader.anywhere(name, folders)]
        return self._missing[binary.path]

    def missing_with(self, library: str, package: Distribution | None) -> list[str]:
        """All that is missing for the package's binaries that need this library. The loader names only the first."""
        lacking = {library}
        binaries = self.binaries[package.name] if package else []
        for binary in binaries:
            lacking.update(self._missing_below(binary, binaries, library))
        return sorted(lacking)

    def _missing_below(self, top: Binary, others: list[Binary], library: str) -> set[str]:
        """What a binary and the package's libraries that it links lack, if `library` is among that."""
        by_name = {binary.name: binary for binary in others}
        lacking: set[str] = set()
        waiting = [top]
        while waiting:
            binary = waiting.pop()
            lacking.update(self.missing(binary))
            waiting += [by_name.pop(name) for name in binary.library.needed if name in by_name]
        return lacking if library in lacking else set()

    def _missing_libraries(self, package: Distribution) -> Iterator[Finding]:
        binaries = self.binaries[package.name]
        nothing_loads = all(self.missing(binary) for binary in binaries)
        if nothing_loads and package.name in self.context.expected.get("requested", ()):
            # Then they are no optional plug-ins, but the very thing that was asked for.
            unmet = self._best_variants(binaries)
        else:
            unmet = unmet_needs(binaries, self.missing)
        unmet = {path: names for path, names in unmet.items() if not any(map(is_cuda, names))}
        libraries = {name for names in unmet.values() for name in names}
        if libraries:
            problem = f"{few(map(os.path.basename, unmet), 2)} cannot load: the image has no {few(libraries)}"
            yield Finding(problem, fix_for_missing(libraries), breaks=nothing_loads)

    def _best_variants(self, binaries: list[Binary]) -> dict[str, list[str]]:
        """What is missing for one binary of each group of variants. The last by name is the newest as a rule."""
        last = {binary.variant_group: binary for binary in sorted(binaries, key=lambda binary: binary.path)}
        return {binary.path: self.missing(binary) for binary in last.values()}

    def _missing_versions(self, package: Distribution) -> Iterator[Finding]:
        binaries = [binary for binary in self.binaries[package.name] if not self.missing(binary)]
        unmet = unmet_needs(binaries, self._lacks_versions)
        newest: dict[str, str] = {}
        for version in sorted((version for versions in unmet.values() for version in versions), key=_version_number):
            newest[version.partition("_")[0]] = version
        if newest:
            problem = (
                f"{few(map(os.path.basename, unmet), 2)} was built on a newer system: "
                f"it needs {few(newest.values())}, which this image's libraries lack"
            )
            yield Finding(problem, too_new_fix(package), breaks=len(unmet) == len(binaries))

    def _lacks_versions(self, binary: Binary) -> list[str]:
        folders = own_folders(binary.path)
        lacking = []
        for library, version in binary.library.versions:
            if version.startswith(("GLIBC", "CXXABI", "GCC_", "GOMP_")):
                copies = self.loader.by_name(library, folders)
                if copies and not any(version in self._defined_versions(copy) for copy in copies):
                    lacking.append(version)
        return lacking

    def _defined_versions(self, path: str) -> list[str]:
        if path not in self._versions:
            self._versions[path] = read_defined_versions(path)
        return self._versions[path]

    def other_cuda(self, package: Distribution) -> Iterator[Finding]:
        binaries = self.binaries[package.name]
        linked = {name for binary in binaries for name in set(binary.library.needed) - set(self.missing(binary))}
        present = sorted(filter(is_cuda, self.present | linked))
        missing = missing_cuda_libraries(binaries, self.present | linked)
        if not missing:
            yield from self._missing_variant(package, present)
            return
        families = {family(name) for name in missing}
        instead = [name for name in present if family(name) in families and re.search(r"\.so\.\d+(\.0)?$", name)]
        problem = (
            f"it needs {few(missing)}, but this image has {few(instead) or 'none'} "
            f"(CUDA {self.context.facts['cuda']}), so it cannot use a GPU"
        )
        wheels = {nvidia_wheel(name, self.context.facts["cuda"]) for name in missing}
        if not instead and all(wheels):  # it is for this CUDA, but torch does not bring all that it needs
            yield Finding(problem, add("packages", *sorted(wheels)), breaks=True)
            return
        yield _other_cuda_finding(problem, package, missing, present)

    def _missing_variant(self, package: Distribution, present: list[str]) -> Iterator[Finding]:
        cuda = self.context.facts["cuda"]
        missing = missing_variants(self.binaries[package.name], cuda)
        if missing:
            problem = f"it has a binary for each CUDA release, but no {missing[0]} for {cuda}, so it cannot use a GPU"
            yield _other_cuda_finding(problem, package, [], present)

    def _hidden_libraries(self, package: Distribution) -> Iterator[Finding]:
        """CUDA libraries that the package opens by name, and that only NVIDIA's wheels hold."""
        knows_the_wheels = any(re.match("nvidia-|cuda-", line) for line in package.requires)
        if knows_the_wheels or not self.uses_cuda(package):
            return
        loaded_by_torch = {os.path.basename(path) for path in self.context.facts.get("libraries", ())}
        binaries = self.binaries[package.name]
        own = {binary.name for binary in binaries}
        hidden = {
            name: self.loader.in_packages[name][0]
            for name in opened_by_name(binaries) - loaded_by_torch - self.loader.renamed_by_torch - own
            if name in self.loader.in_packages and not self.loader.by_name(name)
        }
        if hidden:
            folders = ":".join(sorted({os.path.dirname(path) for path in hidden.values()}))
            problem = f"it opens {few(hidden)} by name, and the loader does not look in the wheel that holds it"
            yield Finding(problem, advice(f"put {folders} on LD_LIBRARY_PATH"))

    def _other_numpy(self, package: Distribution) -> Iterator[Finding]:
        if package.name == "numpy" or not self.has_numpy_2():
            return
        old = [binary.name for binary in self.binaries[package.name] if is_built_for_numpy_1(binary.path)]
        if old:
            problem = f"{few(old, 2)} was built for numpy 1, and cannot use {self.installed['numpy']}"
            yield Finding(problem, NUMPY_1_FIX, breaks=True)

    def _other_torch(self, package: Distribution) -> Iterator[Finding]:
        binaries = [binary for binary in self.binaries[package.name] if binary.uses_torch and not self.missing(binary)]
        # A package that does not ask for torch, and has binaries without it, has only a plug-in for it.
        own = [binary for binary in self.binaries[package.name] if ".libs/" not in binary.path]
        has_other_work = any(not binary.uses_torch for binary in own)
        if has_other_work and "torch" not in package.dependencies():
            return
        unmet = unmet_needs(binaries, lambda binary: self._lacks_symbols(binary, package))
        if unmet:
            path, symbols = min(unmet.items())
            problem = (
                f"{os.path.basename(path)} was built for another torch or C++ ABI: "
                f"torch {self.context.facts['torch']} has no {symbols[0][:120]}"
            )
            cause = {"kind": "torch", "package": package.name}
            yield Finding(problem, rebuild_fix(package, self.ready), breaks=True, cause=cause)

    def _lacks_symbols(self, binary: Binary, package: Distribution) -> list[str]:
        """The symbols in torch's namespaces that it needs, and that neither torch nor its other libraries define."""
        lacking = set(filter(TORCH_SYMBOL.match, read_symbols(binary.path).needed))
        torchs = [other.path for other in self.binaries.get("torch", ()) if TORCH_LIBRARY.match(other.name)]
        if not torchs:  # torch was installed without a list of its files
            return []
        linked = [path for name in binary.library.needed for path in self.loader.in_packages.get(name, ())]
        for path in [*torchs, *linked, *(other.path for other in self.binaries[package.name])]:
            if not lacking:
                break
            if path not in self._symbols:
                self._symbols[path] = read_symbols(path).defined
            lacking -= self._symbols[path]
        return sorted(lacking)

    def _missing_kernels(self, package: Distribution) -> Iterator[Finding]:
        targets = self.context.expected.get("targets")
        if not targets or package.name in self.context.expected.get("extensions", ()):  # those have their own check
            return
        usable = [binary for binary in self.binaries[package.name] if not self.missing(binary)]
        # Some packages have a binary for each generation of GPU, so they count together.
        found = {architecture for binary in usable for architecture in read_architectures(binary.path)}
        missed = missed_targets(found, targets, self.context.facts["cuda"])
        if found and missed:
            problem = f"it has kernels for {' '.join(sorted(found, key=release))}, and none for the target {missed}"
            yield Finding(problem, rebuild_fix(package, self.ready), breaks=True)


def _other_cuda_finding(problem: str, package: Distribution, missing: list[str], present: list[str]) -> Finding:
    fix = advice(f"take a release of {package.name} for this CUDA and cuDNN, or change `cuda`")
    cause = {"kind": "cuda", "package": package.name, "missing": missing, "present": present}
    return Finding(problem, fix, breaks=True, cause=cause)


def _libraries_of(package: Distribution) -> list[str]:
    return [package.path(file) for file in package.files() if is_library(file)]


def _binary_paths(package: Distribution) -> list[str]:
    """The package's shared libraries, without those of its tests and those for other versions of Python."""
    paths = []
    for file in filter(is_library, package.files()):
        is_for_another_python = ".cpython-" in file and not file.endswith(EXTENSION_SUFFIXES[0])
        is_test = any(folder.startswith("test") and STRAY.fullmatch(folder) for folder in file.split("/")[:-1])
        if not is_for_another_python and not is_test:
            paths.append(package.path(file))
    return paths


def _version_number(version: str) -> tuple[int, ...]:
    return release(version.rpartition("_")[2])
