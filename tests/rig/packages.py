"""Made-up wheels and source projects, and the few real packages that every image needs."""

import base64
import hashlib
import io
import json
import subprocess
import sys
import tarfile
import zipfile
from importlib.metadata import version as installed_version

import requests

from envbuild.resolve.conda.interpreter import RDMA_SPECS, compiler_specs
from scripts.private_engine import once
from tests.rig.slim_conda import slim

# Enough of torch for the checks that need no GPU.
TORCH = """
from types import SimpleNamespace as _Namespace
__version__ = {version!r}
version = _Namespace(cuda={cuda!r})
backends = _Namespace(cudnn=_Namespace(is_available=lambda: True, version=lambda: {cudnn}))
_C = _Namespace(_cuda_getArchFlags=lambda: "sm_60 sm_70 sm_75 sm_80 sm_86")
class tensor:
    def __init__(self, data): self.data = data
    def __mul__(self, factor): return tensor(self.data * factor)
    def numpy(self): return self.data
    def tolist(self): return self.data
from_numpy = tensor
"""
NUMPY = """
__version__ = {version!r}
class array(list):
    def __mul__(self, factor): return array(value * factor for value in self)
    def tolist(self): return list(self)
def arange(stop): return array(range(int(stop)))
"""
VISION = """
import torch, types
__version__ = {version!r}
ops = types.SimpleNamespace(nms=lambda boxes, scores, limit: torch.tensor([0, 2]))
"""


def wheel(folder, name, version, requires=(), files=None, tag="py3-none-any"):
    stem = f"{name.replace('-', '_')}-{version}"
    extras = {line.rpartition("extra == ")[2].strip("'\"") for line in requires if "extra ==" in line}
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Provides-Extra: {extra}\n" for extra in extras)
    members = {
        **(files or {f"{name.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n"}),
        f"{stem}.dist-info/METADATA": metadata + "".join(f"Requires-Dist: {line}\n" for line in requires),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record = "".join(_record_line(path, content) for path, content in members.items())
    members[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-{tag}.whl", "w") as archive:
        for path, content in members.items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return folder / f"{stem}-{tag}.whl"


def _record_line(path, content):
    data = content if isinstance(content, bytes) else content.encode()
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{path},sha256={digest},{len(data)}\n"


def torch_family(folder, torch, vision, cuda, python, cudnn, suffix="", requires=("typing-extensions",)):
    tag = "cp37-cp37m-linux_x86_64" if python == "3.7" else "cp311-cp311-linux_x86_64"
    source = TORCH.format(version=torch + suffix, cuda=cuda, cudnn=cudnn)
    wheel(folder, "torch", torch + suffix, requires, {"torch/__init__.py": source}, tag)
    files = {"torchvision/__init__.py": VISION.format(version=vision + suffix)}
    wheel(folder, "torchvision", vision + suffix, [f"torch=={torch}", "numpy"], files, tag)


def numpy(folder, version, tag="py3-none-any"):
    wheel(folder, "numpy", version, files={"numpy/__init__.py": NUMPY.format(version=version)}, tag=tag)


def project(folder, name, version="1.0", requires=(), setup_extra="", arguments=""):
    module = name.replace("-", "_")
    (folder / module).mkdir(parents=True, exist_ok=True)
    (folder / module / "__init__.py").write_text(f"__version__ = {version!r}\n")
    (folder / "setup.py").write_text(
        f"from setuptools import setup\n{setup_extra}\nsetup(name={name!r}, version={version!r}, "
        f"packages=[{module!r}], install_requires={list(requires)!r}, {arguments})\n"
    )
    return folder


def sdist(folder, source, name, version="1.0"):
    stem = f"{name.replace('-', '_')}-{version}"
    with tarfile.open(folder / f"{stem}.tar.gz", "w:gz") as archive:
        archive.add(source, stem)
        info = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode()
        entry = tarfile.TarInfo(f"{stem}/PKG-INFO")
        entry.size = len(info)
        archive.addfile(entry, io.BytesIO(info))


def git(folder, *arguments):
    command = ["git", "-c", "user.name=tests", "-c", "user.email=tests@localhost", "-c", "safe.directory=*", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit_all(folder):
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=change")
    return git(folder, "rev-parse", "HEAD")


def real_wheels():
    def download(folder):
        names = ["pip", "setuptools", "wheel", "packaging", "psutil", "ninja", "typing-extensions"]
        for python, more in (("3.7", []), ("3.11", [f"uv=={installed_version('uv')}"])):
            command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", folder]
            platforms = [f"--platform=manylinux{level}_x86_64" for level in ("2014", "2010", "_2_28")]
            subprocess.run([*command, "--python-version", python, *platforms, *names, *more], check=True)

    return once(f"tools-{installed_version('uv')}", download)


_SOLVE = """
import asyncio, json, os, sys, rattler
system = [rattler.GenericVirtualPackage(rattler.PackageName(n), rattler.Version(v), rattler.BuildString("0"))
          for n, v in (("__glibc", "2.17"), ("__unix", "0"), ("__linux", "3.10"))]
async def main():
    for specs in json.loads(sys.argv[1]):
        platforms = [sys.argv[2], "noarch"]
        for record in await rattler.solve(["conda-forge"], specs, platforms=platforms, virtual_packages=system):
            print(json.dumps([record.url, record.file_name, json.loads(record.to_json())]), flush=True)
asyncio.run(main())
os._exit(0)
"""


def conda_channel():
    """A small copy of conda-forge, with real programs."""

    def copy(folder):
        # The first release, which some tests run, also locks micromamba.
        wanted = [["python 3.7.* *_cpython"], ["python 3.11.* *_cpython"], ["micromamba"]]
        wanted += [compiler_specs("2.35"), compiler_specs("2.36")]
        wanted.append(list(RDMA_SPECS))
        wanted.append(["python 3.11.* *_cpython", "jq", "annotated-types"])  # a program, and modules that need another
        copy_from_conda_forge(folder, {"linux-64": wanted})

    return once("slim-conda-channel", copy)


def copy_from_conda_forge(folder, wanted):
    """`wanted` has lists of specs to solve, for each of the channel's folders."""
    indexes = {subdir: {"packages": {}, "packages.conda": {}} for subdir in (*wanted, "noarch")}
    for subdir in indexes:
        (folder / subdir).mkdir(parents=True)
    solved = ""
    for subdir, specs in wanted.items():
        solved += subprocess.check_output([sys.executable, "-c", _SOLVE, json.dumps(specs), subdir], text=True)
    for line in dict.fromkeys(solved.splitlines()):
        url, name, record = json.loads(line)
        response = requests.get(url, timeout=300)
        response.raise_for_status()
        content = response.content
        if record["name"] != "micromamba":  # the first release unpacks it by itself
            name, content = slim(name, content)
        (folder / record["subdir"] / name).write_bytes(content)
        kept = {key: value for key, value in record.items() if key not in ("url", "channel", "fn", "md5")}
        kept |= {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
        indexes[record["subdir"]]["packages.conda" if name.endswith(".conda") else "packages"][name] = kept
    for subdir, index in indexes.items():
        (folder / subdir / "repodata.json").write_text(json.dumps({"info": {"subdir": subdir}, **index}))
