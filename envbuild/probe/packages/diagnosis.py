"""Why an import went wrong, and what would put it right."""

from __future__ import annotations

import os
import re
from typing import Iterator

from ..binary.known_libraries import DRIVER, apt_package_named_in, is_cuda
from ..outcomes import NO_GPU, Json, last_lines
from .audit import NUMPY_1_FIX, Audit, rebuild_fix, too_new_fix
from .findings import PackageFinding, fix_for_missing, profile_line
from .imports import Attempt
from .installed import Distribution, required_name

_LONGEST_MESSAGE = 400
_MISSING_LIBRARY = re.compile(r"([\w.+-]+\.so[\d.]*): cannot open shared object file")
_WANTS_A_GPU = re.compile(
    r"cudaError(InsufficientDriver|NoDevice)|CUDA_ERROR_NO_DEVICE|NVML.*(not found|not loaded|NotFound|NotLoaded)"
    r"|driver version is insufficient|\b0 active drivers|libcuda\.so cannot|cuInit failed|Invalid device id"
    r"|\bno (\S+ ){0,2}(GPU|CUDA.\S* ?device|NVIDIA driver)"
    r"|(CUDA|GPU)( driver| device)?s? (is |are |was )?not (available|found)"
    r"|(requires?|needs?) an? (\S+ ){0,2}GPU|nvidia-smi",
    re.IGNORECASE,
)
_WANTS_A_NETWORK = re.compile(r"name resolution|Name or service not known|Network is unreachable")
# What libraries print when they go on without torch, or without CUDA. With no GPU, the second is only natural.
_SAYS_TORCH_IS_OFF = re.compile(r"^.*(disabling (py)?torch|(py)?torch (was not|not) found).*$", re.IGNORECASE | re.M)
_SAYS_CUDA_IS_OFF = re.compile(
    r"^.*((compiled|built) without (GPU|CUDA) support|can't load C\+\+/CUDA extensions|CUDA setup failed"
    r"|(GPU|CUDA) (support )?(will not be used|(is|will be) disabled)|fall(ing)? back to (the )?CPU).*$",
    re.IGNORECASE | re.MULTILINE,
)
_OTHER_NUMPY = re.compile(r"numpy\.dtype size changed|_ARRAY_API not found|numpy\.core\.\w+ failed to import")
_NAMES_A_MODULE = re.compile(r"module '([\w.]+)' has no attribute|cannot import name '\w+' from '([\w.]+)'")
# Modules that a distribution once had and has dropped, so that no installed file leads to it.
_FORMER_OWNERS = {"distutils": "setuptools"}
# The Python that was the last to have each of these standard modules.
_LAST_PYTHON = {
    **dict.fromkeys(("imp", "asyncore", "asynchat", "smtpd"), "3.11"),
    **dict.fromkeys(("cgi", "imghdr", "audioop", "aifc", "sunau", "chunk", "pipes", "crypt", "telnetlib"), "3.12"),
}
# Modules that are often imported without being declared, and whose packages have other names.
_PACKAGE_OF_MODULE = {
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "yaml": "pyyaml",
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "attr": "attrs",
    "dateutil": "python-dateutil",
    "google": "protobuf",
}


def summary(attempt: Attempt) -> str:
    """A failed import in one line."""
    if attempt.death:
        return f"import {attempt.module} {attempt.death.rstrip('.')}"
    error = attempt.errors[0]
    message = " ".join(error["message"].split())[:_LONGEST_MESSAGE].rstrip(".")
    return f"import {attempt.module} fails with {error['type']}: {message}"


def wants_a_gpu(attempt: Attempt) -> bool:
    """Whether all that the import lacked was a driver or a card."""
    missing = _MISSING_LIBRARY.findall(attempt.messages)
    if missing:
        return all(map(DRIVER.match, missing))
    return bool(NO_GPU.search(attempt.messages) or _WANTS_A_GPU.search(attempt.messages))


def withheld_by_validation(attempt: Attempt) -> str:
    """What the import needed that a user's container has and validation's lacks, or ""."""
    if _WANTS_A_NETWORK.search(attempt.messages):
        return "the network"
    if "Read-only file system" in attempt.messages:
        return "a writable root"
    return ""


def absent_module(attempt: Attempt) -> str:
    """The module that was not found, if that is how the import ended."""
    if attempt.errors and attempt.errors[0]["type"] == "ModuleNotFoundError":
        return str(attempt.errors[0]["module"] or "")
    return ""


class ImportDiagnosis:
    def __init__(self, audit: Audit) -> None:
        self.audit = audit
        self.installed = audit.installed
        self.facts = audit.context.facts

    def turned_off(self, attempt: Attempt, package: Distribution | None, *, has_gpu: bool) -> PackageFinding | None:
        """The finding for a module that imported, but goes on without torch or without CUDA."""
        name = package.name if package else attempt.module
        said = _SAYS_TORCH_IS_OFF.search(attempt.output)
        if said or attempt.off == "torch":
            wants = _torch_wanted(package)
            reason = f": it wants {wants}" if wants else _quoted(said)
            problem = f"{attempt.module} imports, but turns torch {self.facts['torch']} off{reason}"
            fix = f"take an older release of {name}, or a newer `torch`"
            return PackageFinding(problem, fix, breaks=True, cause={"kind": "torch", "package": name})
        if attempt.off == "CUDA":
            problem = f"{attempt.module} imports, but hides every GPU by setting CUDA_VISIBLE_DEVICES"
            return PackageFinding(problem, f"take a release of {name} that leaves that variable alone", breaks=True)
        said = _SAYS_CUDA_IS_OFF.search(attempt.output)
        if said and has_gpu:
            problem = f"{attempt.module} imports, but turns CUDA off{_quoted(said)}"
            return PackageFinding(problem, f"take a release of {name} for CUDA {self.facts['cuda']}", breaks=True)
        return None

    def failure(self, attempt: Attempt, package: Distribution | None) -> PackageFinding:
        """The finding for an import that failed."""
        problem = summary(attempt)
        if attempt.death:
            fix = "take another release of it. If it is only slow, raise the setting `check_timeout`"
            return PackageFinding(
                problem, fix if "no answer" in attempt.death else "take another release of it", breaks=True
            )
        # Packages wrap an error in their own, so the first one of the chain says most.
        for error in reversed(attempt.errors):
            for fix, cause in self._fixes(error, attempt, package):
                if error is not attempt.errors[0] and error["message"][:80] not in problem:
                    problem += f" (after {error['type']}: {last_lines(error['message'], 1)[:200]})"
                return PackageFinding(problem, fix, breaks=True, cause=cause)
        return PackageFinding(problem, "take another release of it, or repair what the error names", breaks=True)

    def _fixes(self, error: Json, attempt: Attempt, package: Distribution | None) -> Iterator[tuple[str, Json | None]]:
        """The fixes that fit one exception, each with its cause. The surest comes first."""
        message = error["message"]
        # Whose code was running, from the outermost to the innermost.
        running = [owner for owner in map(self._owner_of_file, error["files"]) if owner]
        culprit = running[-1] if running else package
        missing = [name for name in _MISSING_LIBRARY.findall(message) if not DRIVER.match(name)]
        if missing and is_cuda(missing[0]):
            for finding in self.audit.other_cuda(culprit) if culprit else ():
                yield finding.fix, finding.cause
        elif missing:
            cause = {"kind": "library", "package": culprit.name} if culprit else None
            yield fix_for_missing(self.audit.missing_with(missing[0], culprit)), cause
        if culprit and re.search(r"version `\w+_[\d.]+' not found", message):
            yield too_new_fix(culprit), None
        if culprit and re.search(r"undefined symbol: _Z\w*(3c10|2at|5torch)", message):
            yield rebuild_fix(culprit), {"kind": "torch", "package": culprit.name}
        if self.audit.has_numpy_2() and _OTHER_NUMPY.search(message + attempt.output):
            yield NUMPY_1_FIX, None
        if error["type"] == "ModuleNotFoundError" and error["module"] == "pkg_resources":
            key = "constraints" if "setuptools" in self.installed else "packages"
            yield f"add {profile_line(key, ['setuptools<81'])}", None
        apt_package = apt_package_named_in(message)
        if apt_package:
            yield f"add {profile_line('apt', [apt_package])}", None
        yield from self._dependency_fixes(error, running)

    def _dependency_fixes(self, error: Json, running: list[Distribution]) -> Iterator[tuple[str, Json | None]]:
        """The fixes for an error between two packages: one uses something that the other lacks."""
        named = _NAMES_A_MODULE.search(error["message"])
        module = (named.group(1) or named.group(2)) if named else error["module"]
        provider = self._owner_of_module(module) if module else None
        top = (module or "").partition(".")[0]
        if provider is None and error["type"] == "ModuleNotFoundError" and top:
            if top in _LAST_PYTHON:
                yield f"set `python: {_LAST_PYTHON[top]}`, the last that has {top}", None
            wanted = _PACKAGE_OF_MODULE.get(top, top)
            yield f"add the package that has {top}, as a rule {profile_line('packages', [wanted])}", None
        if provider is None and running:  # then the error came from inside a dependency
            provider = running[-1]
        users = [package for package in running if package is not provider]
        if provider and not users and running:  # a package that fails in its own code, on torch as a rule
            provider, users = self.installed.get("torch"), running
            if "torch" not in error["message"].lower():
                return
        if provider and users:
            fix = f"{users[-1]} does not work with {provider}: take releases of the two from the same time"
            yield fix, {"kind": "dependency", "package": users[-1].name, "dependency": provider.name}

    def _owner_of_file(self, path: str) -> Distribution | None:
        for package in self.installed.values():
            if path.startswith(package.site + os.sep) and path[len(package.site) + 1 :] in package.hashes():
                return package
        return None

    def _owner_of_module(self, module: str) -> Distribution | None:
        """The package that has this module, or else the nearest one above it."""
        parts = module.split(".")
        while parts:
            stem = "/".join(parts)
            for package in self.installed.values():
                if f"{stem}/__init__.py" in package.hashes() or f"{stem}.py" in package.hashes():
                    return package
            parts.pop()
        return self.installed.get(_FORMER_OWNERS.get(module.partition(".")[0], ""))


def _quoted(said: re.Match[str] | None) -> str:
    return f' ("{said.group().strip()[-_LONGEST_MESSAGE:]}")' if said else ""


def _torch_wanted(package: Distribution | None) -> str:
    """The first limit on torch in a package's metadata, even if that is under an extra."""
    for line in package.requires if package else ():
        requirement = line.partition(";")[0].strip()
        if required_name(line) == "torch" and requirement != "torch":
            return requirement
    return ""
