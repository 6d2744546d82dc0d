from dataclasses import replace

import pytest

from envbuild.catalog import load_catalog
from envbuild.common.errors import InputError
from envbuild.resolve.conda.interpreter import lock_uv
from envbuild.resolve.locked_plan import assess_locked
from envbuild.resolve.wheels.selection import WheelPlatform
from tests.rig import packages
from tests.unit.lock.samples import GOLDEN


def test_a_bare_profile_gets_torch_and_what_is_always_installed(site):
    always = dict.fromkeys(["numpy", "pip", "setuptools", "ninja"], ("1.0", "pypi"))
    assert site.locked() == {"torch": ("2.4.1+cu118", "torch"), **always}


def test_a_companion_that_another_package_needs_is_the_matching_cuda_build(site):
    site.public.add("timm", requires=["torchvision"])
    site.public.add("torchvision", "0.19.1")
    site.torch.add("torchvision", "0.19.1+cu118", ["torch==2.4.1"])
    assert site.locked("packages: [timm]\n")["torchvision"] == ("0.19.1+cu118", "torch")


def test_a_package_that_pins_another_torch_is_named(site):
    site.public.add("xformers", requires=["torch==2.0.0"])
    with pytest.raises(InputError, match=r"(?s)do not fit together.*xformers"):
        site.lock("packages: [xformers]\n")


def test_a_companion_that_the_torch_index_lacks_is_named(site):
    with pytest.raises(InputError, match=r"has no torchaudio==2\.4\.1 for CUDA 11\.8"):
        site.lock("packages: [torchaudio]\n")


def test_a_marker_is_judged_for_the_image(site):
    assert "absent" not in site.locked("packages: ['absent; python_version < \"3.11\"']\n")


@pytest.mark.parametrize(("upgrade", "version"), [((), "1.0"), (["moving"], "2.0")])
def test_a_pin_stays_until_it_is_upgraded(site, upgrade, version):
    site.public.add("moving", "1.0")
    previous = site.lock("packages: [moving]\n")
    site.public.add("moving", "2.0")
    assert site.locked("packages: [moving]\n", previous, upgrade)["moving"] == (version, "pypi")


def test_relocking_changes_nothing_and_asks_for_no_base(site):
    site.project("lib", "lib")
    previous = site.lock("packages: [./lib]\n")
    site.bases_asked.clear()
    assert site.lock("packages: [./lib]\n", previous) == previous
    assert site.bases_asked == []


def test_a_base_that_the_profile_names_is_custom(site):
    site.lock("base: mine/base:1\n")
    assert site.bases_asked == [("mine/base:1", True)]


def test_an_older_wheel_is_better_than_building_a_release_for_a_newer_glibc(site):
    site.public.add("native", "1.0", tag="py3-none-manylinux_2_17_x86_64")
    site.public.add("native", "2.0", tag="py3-none-manylinux_2_39_x86_64")
    source = site.project("source", "native")
    (source / "pyproject.toml").write_text('[project]\nname = "native"\nversion = "2.0"\n')
    packages.sdist(site.public.folder / "native", source, "native", "2.0")
    site.public.list_files("native")
    assert site.locked("packages: [native]\n")["native"] == ("1.0", "pypi")


def test_a_release_with_no_wheel_is_built_with_locked_tools(site):
    (site.public.folder / "plain").mkdir()
    packages.sdist(site.public.folder / "plain", site.project("source", "plain"), "plain")
    site.public.list_files("plain")
    (build,) = site.lock("packages: [plain]\n").builds
    assert [tool.name for tool in build.build_requires] == ["setuptools", "wheel"]


def test_an_extension_builds_with_the_images_own_torch_and_setuptools(site):
    site.project("kernels", "kernels", more='[build-system]\nrequires = ["setuptools", "torch"]\n')
    (build,) = site.lock("extensions: [./kernels]\n").builds
    assert [tool.name for tool in build.build_requires] == ["ninja", "packaging", "psutil", "wheel"]


def test_a_package_that_builds_with_torch_belongs_under_extensions(site):
    packages.project(site.root / "kernels", "kernels", setup_extra="import torch")
    with pytest.raises(InputError, match="to `extensions`"):
        site.lock("packages: [./kernels]\n")


@pytest.mark.parametrize(("versions", "expected"), [(["0.1", "0.2", "99.0"], "0.2"), (["98.0", "99.0"], "98.0")])
def test_the_images_uv_is_the_nearest_to_our_own(site, versions, expected):
    for version in versions:
        site.public.add("uv", version)
    assert lock_uv(WheelPlatform("3.11.0", "2.35"), site.sources(site.profile())).version == expected


def test_a_lock_builds_although_its_base_is_deleted_from_the_catalog(site):
    catalog = load_catalog()
    later = replace(catalog, bases=tuple(replace(base, status="deleted") for base in catalog.bases))
    assessment = assess_locked(site.profile(), GOLDEN, later)
    assert not assessment.errors
    assert assessment.plan.base == GOLDEN.base.name


def test_a_locks_build_does_not_follow_the_catalog(site):
    catalog = load_catalog()
    builds = tuple(replace(build, cudnn="1.0", torchaudio="9.9.9", architectures=("3.0",)) for build in catalog.builds)
    later = assess_locked(site.profile(), GOLDEN, replace(catalog, builds=builds))
    assert later.plan.build == assess_locked(site.profile(), GOLDEN, catalog).plan.build


def test_a_lock_remembers_a_gpu_that_the_catalog_has_lost(site):
    profile = site.profile("targets: {gpus: Z900}\n")
    assessment = assess_locked(profile, replace(GOLDEN, gpus={"Z900": "8.6"}), load_catalog())
    assert [gpu.capability for gpu in assessment.plan.targets] == ["8.6"]
