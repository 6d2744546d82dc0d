"""What the catalog does not list is asked of the index, or of the registry."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from envbuild import HostError, InputError, check, load_profiles
from envbuild.catalog import load_catalog
from envbuild.common import documents
from envbuild.common.platform import LINUX_AMD64
from envbuild.lock.inputs import lock_inputs
from envbuild.oci.manifest import OCI_INDEX, OCI_MANIFEST, digest_of
from envbuild.resolve import base
from envbuild.resolve.base import lock_base
from envbuild.resolve.locker import make_lock
from envbuild.settings.parts import Network
from envbuild.sources.base import Bases
from tests.unit.lock.samples import GOLDEN
from tests.unit.resolve.conftest import Index, Told


def lock(site, torch, cuda, more="", python="3.11"):
    (profile,) = load_profiles(site.write("p.yaml", f"torch: {torch}\ncuda: {cuda}\npython: {python}\n{more}"))
    assert not check(profile).errors
    # It gives Python, and no packages.
    previous = replace(GOLDEN, inputs=lock_inputs(profile), builds=(), torch=torch, python=f"{python}.0")
    upgrade = ["base", *(package.name for package in previous.packages)]
    return make_lock(profile, load_catalog(), site.sources(profile), site.lock_base, previous, upgrade)


def family(lock):
    return {wheel.name: (wheel.version, wheel.source) for wheel in lock.wheels if wheel.name.startswith("torch")}


def test_a_late_patch_release_gets_its_own_companions(site):
    site.torch.add("torch", "2.4.2+cu118")
    for vision, torch in (("0.19.1", "2.4.1"), ("0.19.2", "2.4.2"), ("0.20.0", "2.5.0")):
        site.torch.add("torchvision", f"{vision}+cu118", [f"torch=={torch}"])
    site.torch.add("torchaudio", "2.4.2+cu118", ["torch==2.4.2"])
    site.torch.add("torchaudio", "2.11.0+cu118")  # which names no torch
    found = family(lock(site, "2.4.2", "11.8", "packages: [torchvision, torchaudio]\n"))
    assert [version for version, _ in found.values()] == ["2.4.2+cu118", "2.4.2+cu118", "0.19.2+cu118"]


def test_a_series_means_the_newest_release_that_the_index_has_for_that_cuda(site):
    Index(site.root / "whl/cu123").add("torch", "2.4.0+cu123")
    assert lock(site, "2.4", "12.3").torch == "2.4.0"


def test_a_pin_on_an_unlisted_torch_is_not_passed_over(site):
    index = Index(site.root / "whl/cu123")
    index.add("torch", "2.4.0+cu123")
    index.add("torch", "2.4.1+cu123")
    assert lock(site, "2.4", "12.3", "packages: [torch==2.4.0]\n").torch == "2.4.0"


@pytest.mark.parametrize("runtime", ["nvidia-cuda-runtime-cu12==12.1.105", "cuda-toolkit==12.1.105"])
def test_pypis_build_of_an_unlisted_release_is_taken_only_for_its_own_cuda(site, runtime):
    site.public.add(runtime.partition("=")[0], "12.1.105")
    site.public.add("torch", "2.4.2", [runtime])
    site.public.add("torchvision", "0.19.2", ["torch==2.4.2"])
    found = family(lock(site, "2.4.2", "12.1", "packages: [torchvision]\n"))
    assert found == {"torch": ("2.4.2", "pypi"), "torchvision": ("0.19.2", "pypi")}
    with pytest.raises(InputError, match=r"has no torch==2\.4\.2 for CUDA 11\.8"):
        lock(site, "2.4.2", "11.8")


def test_a_torch_index_that_fails_is_not_taken_to_lack_the_build(site, server):
    server.answer("/cu118/torch/", status=401)
    site.configure(torch_index_url=server.url)
    with pytest.raises(HostError, match="refuses access"):
        lock(site, "2.4.2", "11.8")


def test_a_python_that_pypi_lacks_is_looked_for_on_the_torch_index(site):
    site.public.add("torch", "2.4.1", tag="cp312-cp312-linux_x86_64")
    with pytest.raises(InputError, match=r"has no torch==2\.4\.1 .* Python 3\.13") as refusal:
        lock(site, "2.4.1", "12.1", python="3.13")
    assert "it has that build for Python 3.12;" in refusal.value.fix
    Index(site.root / "whl/cu121").add("torch", "2.4.1+cu121", tag="cp313-cp313-linux_x86_64")
    assert family(lock(site, "2.4.1", "12.1", python="3.13")) == {"torch": ("2.4.1+cu121", "torch")}


def test_check_asks_no_more_once_the_lock_has_the_answer(site):
    site.torch.add("torch", "2.4.2+cu118")
    site.write("p.lock", documents.dump(lock(site, "2.4.2", "11.8")))
    (profile,) = load_profiles(site.root / "p.yaml")
    assert check(profile).findings == ()


@pytest.fixture
def pinned(server):
    """Pins an image of nvidia/cuda, in a registry that has only these tags."""

    def pinned(wanted, *tags, custom=False):
        manifest = json.dumps({"mediaType": OCI_MANIFEST, "layers": []}).encode()
        entry = {"mediaType": OCI_MANIFEST, "digest": digest_of(manifest), "size": len(manifest)}
        platform = {"os": "linux", "architecture": "amd64"}
        index = json.dumps({"mediaType": OCI_INDEX, "manifests": [{**entry, "platform": platform}]})
        server.answer("/v2/", "{}")
        path = "/v2/nvidia/cuda/manifests"
        server.answer(f"{path}/{entry['digest']}", manifest, headers={"Content-Type": OCI_MANIFEST})
        for tag in tags:
            server.answer(f"{path}/{tag}", index, headers={"Content-Type": OCI_INDEX})
        network = Network(registry_mirror=server.url.removeprefix("http://"))
        bases = Bases(no_engine, network, load_catalog(), Told(), layers=None)
        return lock_base(bases, f"nvidia/cuda:{wanted}", LINUX_AMD64, "2.39", custom=custom).name.partition(":")[2]

    return pinned


def no_engine():
    raise HostError("there is no engine", "")


@pytest.mark.parametrize("flavor", ["base", "devel"])
def test_a_listed_base_stands_in_only_if_the_registry_lacks_the_unconfirmed_one(pinned, flavor):
    new, listed = f"13.3.1-{flavor}-ubuntu24.04", f"13.2.1-{flavor}-ubuntu24.04"
    assert pinned(new, listed) == listed
    assert pinned(new, new) == new


@pytest.mark.parametrize(("tag", "custom"), [("13.3.1-base-ubuntu24.04", True), ("13.2.9-base-ubuntu24.04", False)])
def test_nothing_stands_in_for_a_base_that_the_profile_names(pinned, tag, custom):
    with pytest.raises(InputError, match="was never there"):
        pinned(tag, "13.2.1-base-ubuntu24.04", custom=custom)


@pytest.mark.parametrize("flavor", ["base", "devel", "cudnn8-runtime"])
def test_a_base_that_is_gone_gets_others_of_its_flavor_offered(pinned, flavor):
    with pytest.raises(InputError) as refusal:
        pinned(f"11.7.0-{flavor}-ubuntu22.04", custom=True)
    assert f"nvidia/cuda:11.7.1-{flavor}-ubuntu22.04" in refusal.value.fix


def test_a_rate_limit_does_not_make_a_pulled_base_a_local_one(pinned, server, monkeypatch):
    pulled = SimpleNamespace(digests=[f"nvidia/cuda@sha256:{'0' * 64}"])
    monkeypatch.setattr(base, "_local_image", lambda bases, name: pulled)
    server.answer("/v2/nvidia/cuda/manifests/ours", status=429)
    monkeypatch.setattr("urllib3.util.Retry.sleep", lambda retry, response=None: None)
    with pytest.raises(HostError) as refusal:
        pinned("ours", custom=True)
    assert "docker login" in refusal.value.fix
