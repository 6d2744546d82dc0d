"""On arm64, one file name may stand for a CUDA build on the torch index and for a CPU one on PyPI."""

from dataclasses import replace

import pytest

from envbuild import InputError, load_profiles
from envbuild.catalog import load_catalog
from envbuild.lock.inputs import lock_inputs
from envbuild.resolve.locker import make_lock
from tests.unit.lock.samples import GOLDEN
from tests.unit.resolve.conftest import Index

ARM = "cp311-cp311-linux_aarch64"
WITH_CUDA = {"torch/lib/libtorch_cuda.so": ""}


def locked(site, torch, cuda, more=""):
    (profile,) = load_profiles(
        site.write("p.yaml", f"torch: {torch}\ncuda: {cuda}\npython: 3.11\nplatform: arm64\n{more}")
    )
    previous = replace(GOLDEN, inputs=lock_inputs(profile), builds=(), torch=torch)  # it gives Python
    upgrade = ["base", *(package.name for package in previous.packages)]
    lock = make_lock(profile, load_catalog(), site.sources(profile), site.lock_base, previous, upgrade)
    return {package.name: (package.version, package.source) for package in lock.packages}


def test_bare_versions_come_from_the_torch_index_and_not_from_pypi(site):
    for index, files in ((site.public, None), (Index(site.root / "whl/cu124"), WITH_CUDA)):
        index.add("torch", "2.5.1", files=files, tag=ARM)
        index.add("torchvision", "0.20.1", ["torch==2.5.1"], tag=ARM)
    found = locked(site, "2.5.1", "12.4", "packages: [torchvision]\n")
    assert (found["torch"], found["torchvision"]) == (("2.5.1", "torch"), ("0.20.1", "torch"))


def test_a_cpu_wheel_under_the_cuda_builds_name_is_refused(site):
    for_x86 = 'nvidia-cudnn-cu12; platform_machine == "x86_64"'
    Index(site.root / "whl/cu124").add("torch", "2.5.1", [for_x86], tag=ARM)
    with pytest.raises(InputError, match="CPU-only"):
        locked(site, "2.5.1", "12.4")


def test_what_is_pypis_build_on_x86_is_not_taken_from_pypi_on_arm(site):
    site.public.add("torch", "2.10.0", tag=ARM)
    Index(site.root / "whl/cu128").add("torch", "2.10.0", tag=ARM)
    with pytest.raises(InputError, match=r"has no torch==2\.10\.0 .* on linux/arm64"):
        locked(site, "2.10.0", "12.8")


def test_a_triton_that_pypi_lacks_for_arm_comes_from_the_torch_index(site):
    index = Index(site.root / "whl/cu129")
    index.add("torch", "2.8.0+cu129", ["triton==3.4.0"], tag=ARM)
    index.add("triton", "3.4.0", ["setuptools"], tag=ARM)
    site.public.add("triton", "3.4.0", tag="cp311-cp311-linux_x86_64")
    assert locked(site, "2.8.0", "12.9")["triton"] == ("3.4.0", "torch")
