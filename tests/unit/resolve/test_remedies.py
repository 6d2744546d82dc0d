import pytest

from envbuild import check
from envbuild.catalog import load_catalog
from envbuild.resolve.advice.remedies import Remedies
from tests.rig.binaries import binary

HUB = {"0.21.3": "2024-02-29", "0.21.4": "2024-03-06", "0.22.0": "2024-03-25", "0.23.2": "2024-05-24"}


@pytest.fixture
def site(dated_site):
    for version, day in {**HUB, "0.24.0": "2024-07-17", "1.5.0": "2026-01-01"}.items():
        dated_site.public.add("hub", version, day=day)
    dated_site.public.add("old", requires=["hub"], day="2024-03-20")
    return dated_site


def fixes(site, text, *causes):
    lock, profile = site.lock(text), site.profile(text)
    remedies = Remedies(check(profile).plan, lock, load_catalog(), site.sources(profile))
    return [found for _, found in remedies.fixes_for({"fix": "general", **cause} for cause in causes)]


def fix(site, text, kind, package, **more):
    (found,) = fixes(site, text, {"kind": kind, "package": package, **more})
    return found


def test_a_dependency_is_limited_to_the_time_of_the_package_that_it_broke(site):
    found = fix(site, "packages: [old]", "dependency", "old", dependency="hub")
    assert found == "add `constraints: [hub<0.22]`, since old 1.0 is from the time of hub 0.21.4"


def test_the_limit_is_one_that_the_other_packages_allow(site):
    site.public.add("newer", requires=["hub>=0.23"])
    assert "`constraints: [hub<0.24]`" in fix(site, "packages: [old, newer]", "dependency", "old", dependency="hub")


def test_the_limit_also_goes_with_the_other_fixes(site):
    site.public.add("models", "3.0", ["hub"], day="2023-01-01")
    site.public.add("models", "4.0", ["hub>=0.23"], day="2024-09-01")
    site.public.add("models", "5.0", ["hub>=1"], day="2026-01-01")
    causes = [{"kind": "dependency", "package": "old", "dependency": "hub"}, {"kind": "torch", "package": "models"}]
    found = fixes(site, "packages: [old, models]", *causes)
    assert [text.split("`")[1] for text in found] == ["constraints: [models==4.0]", "constraints: [hub<0.24]"]


def test_an_entry_that_stands_in_the_way_is_rewritten(site):
    found = fix(site, "packages: [old, hub>=1]", "dependency", "old", dependency="hub")
    assert found.startswith("write `hub<0.22` for `hub>=1`")


def test_a_package_that_is_too_new_for_a_pinned_dependency_is_limited_itself(site):
    site.public.add("old", "2.0", ["hub"], day="2026-02-01")
    found = fix(site, "packages: [old, hub==0.22.0]", "dependency", "old", dependency="hub")
    assert found.startswith("add `constraints: [old<2.0]`")


def test_a_package_that_torchvision_broke_gets_an_older_torch(site):
    site.public.add("restorer", requires=["torchvision"], day="2024-01-01")
    found = fix(site, "packages: [restorer]", "dependency", "restorer", dependency="torchvision")
    assert found.startswith("set `torch: 2.1.2`")


def test_a_package_that_turns_torch_off_goes_back_to_the_time_of_that_torch(site):
    assert fix(site, "packages: [hub]", "torch", "hub").startswith("add `constraints: [hub==0.24.0]`")


def test_a_release_for_our_cuda_is_found_by_reading_its_binaries(site):
    releases = [("1.1", "10", "2024-05-01"), ("1.2", "11", "2024-07-01"), ("1.3", "12", "2024-09-01")]
    for version, major, day in [*releases, ("1.9", "13", "2026-01-01")]:
        site.public.add("runtime", version, day=day, files={"runtime/cuda.so": binary([f"libcublas.so.{major}"])})
    cause = {"missing": ["libcublas.so.10"], "present": ["libcublas.so.11"]}
    assert (
        fix(site, "packages: [runtime==1.1]", "cuda", "runtime", **cause) == "write `runtime==1.2` for `runtime==1.1`"
    )


def test_with_no_such_release_the_profile_moves_to_that_cuda(site):
    cause = {"missing": ["libcublas.so.12"], "present": ["libcublas.so.11"]}
    assert fix(site, "packages: [old]", "cuda", "old", **cause) == "set `cuda: 12.1`"


def test_a_twin_under_another_name_is_offered_if_the_index_has_it(site):
    for name in ("arrays-cuda12x", "arrays-cuda11x", "vision", "vision-headless"):
        site.public.add(name)
    text = "packages: [arrays-cuda12x==1.0, vision, old]"
    found = fix(site, text, "cuda", "arrays-cuda12x", missing=[], present=[])
    assert found == "write `arrays-cuda11x==1.0` for `arrays-cuda12x==1.0`"
    assert fix(site, text, "library", "vision") == "write `vision-headless` for `vision`; or general"
    assert fix(site, text, "library", "old") == "general"
