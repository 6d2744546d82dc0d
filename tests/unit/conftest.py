import os
import shutil
import textwrap
from dataclasses import replace

import pytest

from envbuild import load_profiles
from envbuild.common import masking
from tests.rig.site import ROOT, SMALL
from tests.unit.store.server import running_server


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No setting, login or secret of this machine or of another test."""
    for name in [name for name in os.environ if name.startswith(("ENVBUILD_", "PIP_", "DOCKER_", "CUDA_", "NCCL_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.with_name(tmp_path.name + "-cache")))
    monkeypatch.setattr(masking, "_secrets", {})
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with running_server() as server:
        yield server


@pytest.fixture
def golden(tmp_path):
    """The profile of tests/data with its lock, copied so that a test may change them. Call it to load it."""
    for name in ("golden.yaml", "golden.lock"):
        shutil.copy(ROOT / "tests/data" / name, tmp_path)
    shutil.copytree(ROOT / "tests/data/kernels", tmp_path / "kernels")

    def golden(**changes):
        (profile,) = load_profiles(tmp_path / "golden.yaml")
        return replace(profile, **changes)

    return golden


@pytest.fixture
def write(tmp_path):
    def write(name, content=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    return write


@pytest.fixture
def profile_with(write):
    """A small profile with these lines added."""

    def profile_with(text="", name="p.yaml"):
        (profile,) = load_profiles(write(name, SMALL + text))
        return profile

    return profile_with
