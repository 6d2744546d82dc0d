"""Checks of torch and its companions that need no GPU."""

from __future__ import annotations

import importlib
import importlib.util
import platform
import sys
from typing import Any

from ..architectures import cudnn_release, from_flags, missed_targets, release
from ..outcomes import CheckContext, CheckWarning, Failure, NotApplicable, require
from .libraries import shadowing_hint

_OLDEST_TORCH = (1, 7)


def check_python(context: CheckContext) -> str:
    found = context.facts["python"] = platform.python_version()
    wanted = context.expected.get("python", found)
    require(release(found)[: len(release(wanted))] == release(wanted), f"Python is {found}, not the profile's {wanted}")
    return f"{found} at {sys.executable}"


def check_torch(context: CheckContext) -> str:
    """torch imports, is a CUDA build, and is the one that the profile asks for."""
    require(importlib.util.find_spec("torch"), f"torch is not installed for {sys.executable}")
    try:
        import torch
    except Exception as error:
        hint = shadowing_hint()
        if "executable stack" in str(error):
            hint = ". glibc 2.41 refuses this old wheel: use a base no newer than Ubuntu 24.04"
        raise Failure(f"import torch fails: {error}{hint}") from error
    found = str(getattr(torch, "__version__", "of unknown version"))
    require(
        release(found) >= _OLDEST_TORCH,
        f"torch {found} is the cause: it is too old for today's code (torch.device came in 0.4) and for these "
        "checks, which need 1.7. Pin a version when you install it",
    )
    cuda = torch.version.cuda
    context.facts.update(torch=found, cuda=cuda)
    installed = f"{found} (CUDA {cuda})" if cuda else f"{found} (a build without CUDA)"
    if "torch" in context.expected:
        version, wanted = context.expected["torch"], context.expected["cuda"]
        require(
            release(found) == release(version) and release(cuda or "")[:2] == release(wanted),
            f"the profile asks for {version} (CUDA {wanted}), but {installed} is installed. "
            "Look for a `run` step or a mirror that swaps the wheel",
        )
    require(cuda, f"{installed} is installed; install a CUDA build")
    return installed


def check_cudnn(context: CheckContext) -> str:
    import torch

    require(torch.backends.cudnn.is_available(), "this torch was built without cuDNN")
    try:
        found = torch.backends.cudnn.version()
    except RuntimeError as error:
        raise Failure(f"{error}{shadowing_hint()}") from error
    require(found, "cuDNN does not load")
    context.facts["cudnn"] = found
    dotted = ".".join(map(str, cudnn_release(found)))
    listed = context.expected.get("cudnn")
    if listed and release(listed)[:2] != release(dotted)[:2]:
        raise CheckWarning(f"{found} ({dotted}) loads, but the catalog lists {listed} for this build")
    return f"{found} ({dotted})"


def check_architectures(context: CheckContext) -> str:
    import torch

    # torch.cuda.get_arch_list() is empty without a GPU.
    flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    if not flags:
        raise NotApplicable("this torch does not say which kernels it has")
    found = context.facts["architectures"] = from_flags(flags.split())
    return require_targets(context, found, "torch")


def require_targets(context: CheckContext, architectures: list[str], owner: str) -> str:
    """Fail unless these architectures serve every target. `owner` names what holds the kernels."""
    targets, listed = context.expected.get("targets", []), " ".join(architectures)
    missed = missed_targets(architectures, targets, context.facts.get("cuda") or "")
    require(not missed, f"{owner} has kernels for {listed}, and none for the target {missed}")
    if not targets:
        return f"kernels for {listed}"
    return f"kernels for {listed}; they cover {', '.join(target['name'] for target in targets)}"


def _import_if_installed(name: str, context: CheckContext) -> Any:
    """Import a package, and add its version to the facts. The check is skipped if it is rightly absent."""
    if not importlib.util.find_spec(name):
        require(name not in context.expected.get("packages", {}), f"{name} is in the lock, but not installed")
        raise NotApplicable("not installed")
    try:
        module = importlib.import_module(name)
    except Exception as error:
        raise Failure(f"import {name} fails beside torch {context.facts['torch']}: {error}") from error
    context.facts[name] = str(module.__version__)
    return module


def check_numpy(context: CheckContext) -> str:
    import torch

    numpy = _import_if_installed("numpy", context)
    try:
        doubled = (torch.from_numpy(numpy.arange(4.0)) * 2).numpy().tolist()
    except (RuntimeError, TypeError) as error:
        hint = ". torch before 2.3 needs numpy<2" if release(numpy.__version__) >= (2,) else ""
        raise Failure(f"torch cannot use numpy {numpy.__version__}: {error}{hint}") from error
    require(doubled == [0, 2, 4, 6], f"an array came back from torch as {doubled}")
    return f"{numpy.__version__}; an array goes to torch and back"


def check_torchvision(context: CheckContext) -> str:
    import torch

    torchvision = _import_if_installed("torchvision", context)
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]])
    mismatch = f"torchvision {torchvision.__version__} does not match torch {context.facts['torch']}"
    try:
        kept = torchvision.ops.nms(boxes, torch.tensor([0.9, 0.8, 0.7]), 0.5).tolist()
    except Exception as error:
        raise Failure(f"{mismatch}: {error}") from error
    require(kept == [0, 2], f"{mismatch}: nms kept {kept}")
    built = getattr(getattr(torchvision, "version", None), "cuda", True)
    if not built:
        problem = f"torchvision {torchvision.__version__} has no CUDA kernels, so its operators run on the CPU only"
        if not context.built_by_envbuild or "torchvision" in context.expected.get("skip_imports", ()):
            raise CheckWarning(problem)
        raise Failure(f"{problem}. Take its CUDA build. To accept it as it is, add `skip_imports: [torchvision]`")
    return f"{torchvision.__version__}; its compiled nms runs"


def check_torchaudio(context: CheckContext) -> str:
    return f"{_import_if_installed('torchaudio', context).__version__} imports"
