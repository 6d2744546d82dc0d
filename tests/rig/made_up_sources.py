"""All that `lock` reads, with no network: made-up wheels, an index of conda packages, and a registry of bases."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version as installed_version

from tests.rig import packages
from tests.rig.backends import wheel_of_installed
from tests.rig.mirrors import add_made_up_wheels, serving

_CONDA_PACKAGES = [
    *(("python", version, "0_cpython") for version in ("3.7.12", "3.11.9")),
    *((name, f"{release}.1.0", "0") for name in ("gcc", "gxx") for release in (8, 9, 11, 12, 13)),
    ("binutils", "2.40", "0"),
    ("sysroot_linux-64", "2.17", "0"),
    ("rdma-core", "50.0", "0"),
]
_CONFIG = json.dumps({"os": "linux", "architecture": "amd64", "config": {}, "rootfs": {"diff_ids": []}}).encode()
_MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"


def fill(root):
    """A root for `serve_mirrors`. The conda packages are only listed, so nothing can be built from it."""
    add_made_up_wheels(root)
    for name in ("pip", "psutil", "ninja", "typing-extensions"):
        packages.wheel(root / "simple", name, "1.0")
    for name in ("setuptools", "wheel", "packaging"):  # a local package's backend runs on this host
        wheel_of_installed(root / "simple", name)
    packages.wheel(root / "simple", "setuptools", "69.0")  # for the images of an old torch
    packages.wheel(root / "simple", "uv", installed_version("uv"))
    _list_conda_packages(root / "conda/linux-64", _CONDA_PACKAGES)
    _list_conda_packages(root / "conda/noarch", [])


def _list_conda_packages(folder, listed):
    records = {}
    for name, version, build in listed:
        filename = f"{name}-{version}-{build}.conda"
        file = {"subdir": folder.name, "size": 1, "sha256": hashlib.sha256(filename.encode()).hexdigest()}
        records[filename] = {"name": name, "version": version, "build": build, "build_number": 0, "depends": [], **file}
    folder.mkdir(parents=True)
    (folder / "repodata.json").write_text(json.dumps({"info": {"subdir": folder.name}, "packages.conda": records}))


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class _Bases(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        config = {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": _digest(_CONFIG)}
        manifest = {"schemaVersion": 2, "mediaType": _MANIFEST_TYPE, "config": config | {"size": len(_CONFIG)}}
        body = _CONFIG if "/blobs/" in self.path else json.dumps(manifest | {"layers": []}).encode()
        self.send_response(200 if self.path.startswith("/v2/nvidia/cuda/") else 404)
        self.send_header("Content-Type", _MANIFEST_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Docker-Content-Digest", _digest(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


def serve_bases():
    """A registry in which every tag of nvidia/cuda is one image with no layers. Yields its address."""
    return serving(ThreadingHTTPServer(("127.0.0.1", 0), _Bases))
