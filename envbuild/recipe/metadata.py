"""What an image says about itself: its labels, its variables, and the files in /opt/envbuild."""

import json
from dataclasses import asdict
from pathlib import Path

from envbuild.catalog import COMPANIONS
from envbuild.common import documents, layout
from envbuild.common.files import sha256_of_text
from envbuild.common.local_files import Local
from envbuild.common.versions import numbers
from envbuild.lock.model import Lock
from envbuild.plan.model import Plan, undeclared_constraints
from envbuild.probe.architectures import needs_numa_calls
from envbuild.profile.model import image_name
from envbuild.profile.writer import dump_profile
from envbuild.recipe.entries import Entry, Text
from envbuild.settings.parts import TORCH_INDEX

PROBE = Path(__file__).parent.parent / "probe"
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
_VALIDATOR = f'#!/bin/sh\nexec {layout.ENV_BIN}/python {layout.HOME}/probe --expect {layout.HOME}/expected.json "$@"\n'


def probe_files() -> dict[str, bytes]:
    return {
        f"probe/{path.name}": path.read_bytes() for path in sorted(PROBE.iterdir()) if path.suffix in (".py", ".sh")
    }


def readable_tag(plan: Plan) -> str:
    parts = [plan.build.torch, plan.build.variant, f"py{plan.python}", plan.profile.tag_suffix]
    return "-".join(filter(None, parts))


def local_name(plan: Plan) -> str:
    profile = plan.profile
    return f"{profile.image or f'envbuild/{image_name(profile.name)}'}:{readable_tag(plan)}"


def labels(plan: Plan, lock: Lock) -> dict[str, str]:
    """No date: it would make every build a new image."""
    return {
        "org.opencontainers.image.title": plan.profile.name,
        "org.opencontainers.image.description": f"torch {lock.torch}, CUDA {lock.cuda}, Python {lock.python}",
        "org.opencontainers.image.version": readable_tag(plan),
        "org.opencontainers.image.base.name": lock.base.name,
        "org.opencontainers.image.base.digest": lock.base.digest,
        layout.LABEL_NAME: plan.profile.name,
        layout.LABEL_TAG: readable_tag(plan),
        layout.LABEL_TARGETS: ", ".join(f"{gpu.name}={gpu.capability}" for gpu in plan.targets),
        layout.LABEL_REPOSITORY: plan.profile.image,
        layout.LABEL_LOCK_HASH: sha256_of_text(documents.dump(lock)),
    }


def environment(plan: Plan, lock: Lock) -> dict[str, str]:
    constraints = f"{layout.HOME}/constraints.txt"
    own = {
        "PYTORCH_VERSION": lock.torch,
        "PIP_CONSTRAINT": constraints,
        "UV_CONSTRAINT": constraints,
        "LANG": "C.UTF-8",
    }
    if not lock.base.name.startswith("nvidia/cuda"):  # Enroot's GPU hook looks for it
        own["NVIDIA_DRIVER_CAPABILITIES"] = "compute,utility"
    if not plan.compiler and numbers(lock.torch) >= (2, 13):  # or some eager operators go to Triton, which needs gcc
        own["TORCH_DISABLE_NATIVE_JIT"] = "1"
    if any(wheel.name.startswith("nvidia-nccl") and needs_numa_calls(numbers(wheel.version)) for wheel in lock.wheels):
        own["NCCL_CUMEM_HOST_ENABLE"] = "0"
    torch = next(wheel for wheel in lock.wheels if wheel.name == "torch")
    if torch.source == "torch":  # so that a later `pip install torchvision` finds the matching CUDA build
        own["PIP_FIND_LINKS"] = " ".join(f"{TORCH_INDEX}/{lock.variant}/{name}/" for name in COMPANIONS)
    return own | {name: value for name, value in plan.profile.env.items() if name != VISIBLE_DEVICES}


def _constraints(plan: Plan, lock: Lock) -> str:
    pins = {name: plan.build.version_of(name) for name in COMPANIONS if plan.build.version_of(name)}
    pins |= {wheel.name: wheel.version for wheel in lock.wheels if wheel.name in ("torch", *COMPANIONS)}
    lines = [*(f"{name}=={version}" for name, version in sorted(pins.items())), *undeclared_constraints(lock.torch)]
    return "# Keeps pip and uv from replacing this image's torch with another build.\n" + "\n".join(lines) + "\n"


def metadata_files(plan: Plan, lock: Lock) -> dict[str, Entry]:
    profile = plan.profile
    scripts = {f"checks/{index}/{path.name}": path for index, path in enumerate(profile.checks)}
    expected = {
        "format": 1,
        "name": profile.name,
        "torch": lock.torch,
        "cuda": lock.cuda,
        "python": lock.python,
        "cudnn": lock.cudnn,
        "compiler": plan.compiler,
        "targets": [asdict(gpu) for gpu in plan.targets],
        "packages": {package.name: package.version for package in lock.packages},
        "extensions": [build.package.name for build in lock.builds if build.extension],
        "checks": [f"{layout.HOME}/{name}" for name in scripts],
    }
    texts = {
        "expected.json": json.dumps(expected, indent=1) + "\n",
        "profile.yaml": dump_profile(profile),
        "lock.json": documents.dump(lock),
        "constraints.txt": _constraints(plan, lock),
    }
    files: dict[str, Entry] = {f"envbuild/{name}": Text(text.encode()) for name, text in texts.items()}
    files |= {f"envbuild/{name}": Text(content) for name, content in probe_files().items()}
    files |= {f"envbuild/{name}": Local(path, follow=True) for name, path in scripts.items()}
    return files | {"validate": Text(_VALIDATOR.encode(), 0o755)}
