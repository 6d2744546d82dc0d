"""A Docker engine, a registry and a base image of our own, for machines that have none or reach no registry.

They need root, listen only on a private socket or on loopback, and leave the host's network as it is.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
from filelock import FileLock

from envbuild.common.files import replacing

# Downloads that outlive a run. Other users must be able to read it: the Slurm tests run jobs as one.
DEV_CACHE = Path(os.environ.get("ENVBUILD_DEV_CACHE", "/var/cache/envbuild-dev"))


def wait_until(ready: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError, docker.errors.DockerException):
            if ready():
                return
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)


def wait_for_port(port: int, what: str) -> None:
    def answers() -> bool:
        with socket.create_connection(("127.0.0.1", port)):
            return True

    wait_until(answers, what)


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


@contextmanager
def daemon(
    command: Sequence[str], log: Path, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )
    try:
        yield process
    except TimeoutError:
        print(log.read_text(errors="replace")[-3000:], file=sys.stderr)
        raise
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()


def remove_tree(folder: Path) -> None:
    """An engine that was killed leaves mounts behind."""
    points = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    for point in sorted((point for point in points if point.startswith(f"{folder}/")), reverse=True):
        subprocess.run(["umount", "--lazy", point], capture_output=True)
    shutil.rmtree(folder, ignore_errors=True)


def client(host: str) -> Any:
    return docker.APIClient(base_url=host, timeout=1800)


@contextmanager
def private_engine(
    folder: Path, path_first: Sequence[Path] = (), containerd_store: bool = False, flags: Sequence[str] = ()
) -> Iterator[str]:
    """Yield its DOCKER_HOST. `path_first` may hold another dockerd, or a GPU hook."""
    folder.mkdir(parents=True, exist_ok=True)
    # A killed engine's containerd may linger as a zombie, which the next one would wait for.
    (folder / "x/containerd/containerd.pid").unlink(missing_ok=True)
    host, config = f"unix://{folder}/sock", folder / "daemon.json"
    config.write_text(
        json.dumps({"features": {"containerd-snapshotter": True}, "ip6tables": False} if containerd_store else {})
    )
    path = os.pathsep.join([*map(str, path_first), os.environ["PATH"], "/usr/sbin"])
    command = [shutil.which("dockerd", path=path) or "dockerd", "--host", host, "--config-file", str(config)]
    command += [f"--data-root={folder}/data", f"--exec-root={folder}/x", f"--pidfile={folder}/pid"]
    command += [f"--containerd-namespace=envbuild{free_port()}", "--exec-opt=native.cgroupdriver=cgroupfs"]
    command += ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false", *flags]
    with daemon(command, folder / "log", {"PATH": path}):
        wait_until(lambda: client(host).ping(), "dockerd")
        yield host


@contextmanager
def private_registry(folder: Path, auth: Mapping[str, Any] | None = None) -> Iterator[str]:
    """Yield its address."""
    folder.mkdir(parents=True, exist_ok=True)
    port = free_port()
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}, "delete": {"enabled": True}},
        "http": {"addr": f"127.0.0.1:{port}", "relativeurls": True},
        **({"auth": auth} if auth else {}),
    }
    (folder / "config.yml").write_text(json.dumps(config))
    with daemon(["docker-registry", "serve", str(folder / "config.yml")], folder / "log"):
        wait_for_port(port, "the registry")
        yield f"127.0.0.1:{port}"


def once(name: str, make: Callable[[Path], object]) -> Path:
    """A file or folder in the cache, made by the first process that needs it."""
    path, done = DEV_CACHE / name, DEV_CACHE / f".{name}.done"
    with FileLock(DEV_CACHE / f".{name}.lock"):
        if not (done.exists() and path.exists()):
            shutil.rmtree(path, ignore_errors=True)
            make(path)
            done.touch()
    return path


# As in the images of Docker Hub, no manuals and no translations are installed.
_MINIMAL = ("--variant=minbase", *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")))


def base_tarball(name: str = "minimal-base.tar", options: Sequence[str] = _MINIMAL) -> Path:
    """A minimal system of the host's own family, with a glibc that torch 1.11 still loads under."""
    suite = "jammy" if "ID=ubuntu" in Path("/etc/os-release").read_text() else "bookworm"

    def make(path: Path) -> None:
        with replacing(path) as scratch:
            components = "main,universe" if suite == "jammy" else "main"
            subprocess.run(
                [
                    "mmdebstrap",
                    "--quiet",
                    *options,
                    "--format=tar",
                    f"--components={components}",
                    suite,
                    scratch,
                ],
                check=True,
            )

    return once(name, make)


def import_base(host: str, name: str, changes: Sequence[str] = ()) -> None:
    repository, _, tag = name.rpartition(":")
    path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    client(host).import_image_from_file(str(base_tarball()), repository, tag, changes=[path, *changes])


_INSTALL = """
import asyncio, os, sys, rattler
async def main():
    records = await rattler.solve(["conda-forge"], sys.argv[3:], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, sys.argv[1], cache_dir=sys.argv[2], show_progress=False)
asyncio.run(main())
os._exit(0)
"""


def conda_tools(name: str, *specs: str) -> Path:
    """A conda-forge environment in the cache."""
    return once(
        name,
        lambda path: subprocess.run(
            [sys.executable, "-c", _INSTALL, path, DEV_CACHE / "conda-packages", *specs], check=True
        ),
    )


def docker_config(folder: Path) -> Path:
    """A DOCKER_CONFIG with buildx in it, and no logins."""
    (folder / "cli-plugins").mkdir(parents=True)
    (folder / "cli-plugins/docker-buildx").symlink_to(conda_tools("buildx", "docker-buildx") / "bin/docker-buildx")
    (folder / "config.json").write_text("{}")
    return folder
