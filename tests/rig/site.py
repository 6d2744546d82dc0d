"""A user's folder and environment, and the envbuild command run there."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.rig.warm_start import TIMEOUT, run_envbuild

ROOT = Path(__file__).parents[2]
# These resolve to the made-up torch wheels of the loopback mirrors.
SMALL = "torch: 1.11.0\ncuda: 11.5\npython: 3.7\n"
SMALL_2 = "torch: 2.4.1\ncuda: 11.8\npython: 3.11\n"
# These resolve to PyPI's real ones.
REAL = "torch: 1.11.0\ncuda: 10.2\npython: 3.7\npackages: [torchvision]\n"
REAL_2 = "torch: 2.4.1\ncuda: 12.1\npython: 3.11\npackages: [torchvision]\n"
NOWHERE = "127.0.0.1:9"


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def report(self):
        (report,) = self.json
        return report

    def check(self, name):
        """The status and the detail of one check, as one string."""
        (found,) = [check for check in self.report["checks"] if check["name"] == name]
        return f"{found['status']}: {found['detail']}"


def _checked(done, status):
    shown = [done.stdout[:3000], done.stdout[3000:][-1000:], done.stderr[-4000:]]
    assert done.returncode == status, "\n".join([f"{done.args} gave {done.returncode}:", *shown])
    return Done(done.returncode, done.stdout, done.stderr)


class Site:
    def __init__(self, folder, **env):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        foreign = ("ENVBUILD_", "DOCKER_", "CI_", "CUDA_VISIBLE", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        self.env |= {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "XDG_CONFIG_HOME": str(folder / ".config"),
            "XDG_CACHE_HOME": str(folder.with_name(f"{folder.name}-caches")),
            "ENVBUILD_CACHE_DIR": str(folder / ".cache"),
            "ENVBUILD_TORCH_INDEX_URL": f"http://{NOWHERE}",
            "ENVBUILD_REGISTRY_MIRROR": NOWHERE,
            "DOCKER_HOST": f"unix://{folder}/no-engine",
            **env,
        }

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), "utf-8")
        return path

    def tool(self, name, script):
        self.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
        self.env["PATH"] = f"{self.folder}/bin:{self.env['PATH']}"

    def lock(self, name="p"):
        return json.loads((self.folder / f"{name}.lock").read_text())

    def pins(self, name="p"):
        return {wheel["name"]: wheel["version"] for wheel in self.lock(name)["wheels"]}

    def start(self, *arguments, **env):
        command = [sys.executable, "-m", "envbuild", *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = ["env", "--default-signal=HUP", *command]  # the tests themselves may run under nohup
        return subprocess.Popen(command, cwd=self.folder, env=self.env | env, text=True, **pipes)

    def shell(self, *command, status=0, stdin="", **env):
        command = list(map(str, command))
        done = subprocess.run(
            command, cwd=self.folder, env=self.env | env, input=stdin, capture_output=True, text=True, timeout=TIMEOUT
        )
        return _checked(done, status)

    def __call__(self, *arguments, prefix=(), status=0, stdin="", **env):
        """Run envbuild. It gets a fresh Python only where it needs one: under a prefix, or with a PYTHON variable."""
        if prefix or "PYTHONPATH" in self.env or any(name.startswith("PYTHON") for name in env):
            done = self.shell(*prefix, sys.executable, "-m", "envbuild", *arguments, status=status, stdin=stdin, **env)
        else:
            done = _checked(run_envbuild(list(map(str, arguments)), self.folder, self.env | env, stdin), status)
        assert "error: unexpected" not in done.err
        return done

    def build(self, text, *flags, name="p", **options):
        self.write(f"{name}.yaml", text)
        return self("build", f"{name}.yaml", "--no-gpu", "--json", *flags, **options)

    def python(self, image, code, **options):
        return self("run", image, "--no-gpu", "--", "python", "-c", code, **options).out.strip()

    def derive(self, image, *lines):
        """An image FROM another, as a user would write it."""
        self.write("derived/Dockerfile", "\n".join([f"FROM {image}", *lines]) + "\n")
        self.shell("docker", "build", "--network=host", "--tag=derived:latest", "derived")
        return "derived:latest"
