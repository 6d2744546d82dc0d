"""Builds and validates a real torch image with what this machine has, and says what it had to stand in for."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from envbuild.operations.doctor import examine_host
from envbuild.session.context import Context
from scripts.private_engine import docker_config, import_base, private_engine, remove_tree

PROFILES = Path(__file__).parent.parent / "profiles"
LOCAL_BASE = "envbuild-demo/base:1"


def main() -> int:
    found = {item.name: item for item in examine_host(Context())}
    works = {name for name, item in found.items() if item.status == "pass"}
    if "--is-ready" in sys.argv:
        return 0 if {"engine", "base-registry"} <= works else 1
    folder = Path(tempfile.mkdtemp(prefix="envbuild-demo-", dir="/var/tmp"))
    with ExitStack() as cleanup:
        cleanup.callback(remove_tree, folder)
        name = "cu115.yaml"
        if "torch-index" not in works:
            name = "cu102.yaml"
            print(f"{found['torch-index'].detail}: using {name}, whose torch is on PyPI.", flush=True)
        profile = Path(shutil.copy(PROFILES / name, folder))
        if "engine" not in works:
            print(
                f"{found['engine'].detail}: starting a private engine, which goes afterwards with its images.",
                flush=True,
            )
            os.environ["DOCKER_HOST"] = cleanup.enter_context(private_engine(folder / "engine"))
            os.environ.update(DOCKER_CONFIG=str(docker_config(folder / "docker")), ENVBUILD_BUILD_NETWORK="host")
        if "base-registry" not in works:
            print(f"{found['base-registry'].detail}: making a local base, which is NOT nvidia/cuda.", flush=True)
            import_base(os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock"), LOCAL_BASE)
            profile.write_text(f"{profile.read_text()}base: {LOCAL_BASE}\n")
        flags = [] if "gpu0" in works else ["--no-gpu"]
        status = subprocess.run([sys.executable, "-m", "envbuild", "build", str(profile), *flags]).returncode
        if flags:
            print(
                "This machine has no GPU. Unchecked: that CUDA starts, and that any kernel or cuDNN convolution runs."
            )
        return status


if __name__ == "__main__":
    sys.exit(main())
