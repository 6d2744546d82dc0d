"""What arm64 images need on an x86-64 host: Debian's qemu, and bases and mirrors for both platforms."""

import json
import os
import subprocess
from contextlib import contextmanager
from importlib.metadata import version as installed_version
from pathlib import Path

from isal import igzip

from envbuild.catalog import load_catalog
from envbuild.common.emulation import host_emulates
from envbuild.common.platform import LINUX_ARM64
from envbuild.oci.config import GZIP_LAYER
from envbuild.oci.manifest import OCI_CONFIG, OCI_INDEX, OCI_MANIFEST, Descriptor, Manifest, digest_of
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.settings import Settings
from scripts.private_engine import base_tarball, once
from tests.rig import packages

_HANDLERS = Path("/proc/sys/fs/binfmt_misc")
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@contextmanager
def emulation():
    """Register qemu as Debian's package does where systemd runs, and take it back. A host that has it keeps it."""
    if host_emulates(LINUX_ARM64):
        yield
        return
    is_mounted = (_HANDLERS / "register").exists()
    if not is_mounted:
        subprocess.run(["mount", "-t", "binfmt_misc", "binfmt_misc", _HANDLERS], check=True)
    rule = Path("/usr/lib/binfmt.d/qemu-aarch64.conf").read_text().strip()
    (_HANDLERS / "register").write_text(rule.replace(":qemu-aarch64:", ":envbuild-tests:"))
    try:
        yield
    finally:
        (_HANDLERS / "envbuild-tests").write_text("-1")
        if not is_mounted:
            subprocess.run(["umount", _HANDLERS], check=False)


def unpacked_base():
    """Packages that are only unpacked, which needs no emulation. It has no apt."""
    names = "base-files,bash,coreutils,dash,findutils,grep,libc-bin"
    return base_tarball("base-arm64-unpacked.tar", ["--architectures=arm64", "--variant=extract", f"--include={names}"])


def installed_base():
    """A whole minimal system, which is made under emulation."""
    return base_tarball("base-arm64.tar", ["--architectures=arm64", "--variant=minbase", "--skip=check/qemu"])


def publish_bases(hub, prefix, arm64_tarball):
    """A mirror of Docker Hub whose nvidia/cuda tags have both platforms. Return its name."""
    repository = Repository(Reference(f"{hub}/{prefix}/nvidia/cuda"), Settings().network)
    entries = []
    for architecture, tarball in (("amd64", base_tarball()), ("arm64", arm64_tarball)):
        tar = tarball.read_bytes()
        layer = igzip.compress(tar, 1, mtime=0)
        platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [digest_of(tar)]}
        config = json.dumps({**platform, "config": {"Env": [_PATH]}, "rootfs": rootfs, "history": [{}]}).encode()
        repository.put_blob(layer)
        repository.put_blob(config)
        blobs = {
            "config": Descriptor.of(OCI_CONFIG, config).as_json(),
            "layers": [Descriptor.of(GZIP_LAYER, layer).as_json()],
        }
        manifest = Manifest.of(OCI_MANIFEST, **blobs)
        repository.put_manifest(manifest.digest, manifest)
        entries.append({**manifest.descriptor.as_json(), "platform": platform})
    for row in load_catalog().bases:
        if row.cuda.startswith("13.") and row.tag("base"):
            repository.put_manifest(row.tag("base").partition(":")[2], Manifest.of(OCI_INDEX, manifests=entries))
    return f"{hub}/{prefix}"


def fill(root):
    """Mirrors with a made-up torch 2.11.0 for both platforms."""
    pypi = root / "simple"
    pypi.mkdir(parents=True)
    for real in packages.real_wheels().iterdir():
        (pypi / real.name).symlink_to(real)
    wanted = [["python ==3.11.15 *_cpython"]]
    both = {"linux-64": wanted, "linux-aarch64": wanted}
    os.symlink(once("slim-conda-for-arm", lambda folder: packages.copy_from_conda_forge(folder, both)), root / "conda")
    source = packages.TORCH.format(version="2.11.0+cu130", cuda="13.0", cudnn=91900).replace("sm_86", "sm_90")
    for machine in ("x86_64", "aarch64"):
        tag = f"cp311-cp311-manylinux_2_28_{machine}"
        packages.wheel(pypi, "torch", "2.11.0", ["nvidia-cudnn-cu13"], {"torch/__init__.py": source}, tag)
        packages.wheel(pypi, "native", "1.0", files={"native.py": f"machine = {machine!r}"}, tag=tag)
    packages.wheel(pypi, "uv", installed_version("uv"), tag="py3-none-manylinux_2_17_aarch64")  # it never runs
    packages.wheel(pypi, "nvidia-cudnn-cu13", "9.19.0.56")
    packages.numpy(pypi, "2.9.0")
    packages.wheel(pypi, "tiny", "1.0")
