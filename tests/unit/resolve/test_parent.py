"""A profile with `from`: more packages, against those that its parent holds."""

import pytest

from envbuild import InputError, check, load_profiles
from envbuild.catalog import load_catalog
from envbuild.common import documents
from envbuild.lock.model import LockedParent, parse_lock
from envbuild.resolve.locker import make_lock
from envbuild.resolve.settled import Parent

NAME = "registry.invalid/team/base:stable"


@pytest.fixture
def child(site):
    """Locks a profile on a parent that has hub 1.0 and a private package. Newer releases have come out since."""
    site.public.add("hub", "1.0", ["client; extra == 'http'"])
    site.private.add("internal")
    held = site.lock("packages: [hub, internal]\nindexes: [private]")
    for name, version in (("hub", "2.0"), ("numpy", "9.0"), ("client", "1.0"), ("internal", "9.0")):
        site.public.add(name, version)
    parent = LockedParent(NAME, "sha256:" + "1" * 64, tuple(held.packages), has_compiler=True, gpus=("A100",))

    def child(text):
        (profile,) = load_profiles(site.write("child.yaml", f"from: {NAME}\n{text}"))
        lock = make_lock(profile, load_catalog(), site.sources(profile), None, parent=Parent.of(parent, held))
        profile.lock_path.write_text(documents.dump(lock))
        return lock

    return child


def test_only_what_the_parent_lacks_is_added(site, child):
    site.public.add("app", requires=["hub[http]", "internal", "torch", "numpy"])
    lock = child("packages: [app]")
    assert [wheel.name for wheel in lock.wheels] == ["app", "client"]
    versions = {package.name: package.version for package in lock.packages}
    assert (versions["hub"], versions["internal"], versions["numpy"]) == ("1.0", "1.0", "1.0")
    assert parse_lock(documents.dump(lock), "") == lock


def test_a_companion_matches_the_parents_torch(site, child):
    site.torch.add("torchvision", "0.19.1+cu118", ["torch==2.4.1"])
    assert [wheel.version for wheel in child("packages: [torchvision]").wheels] == ["0.19.1+cu118"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("torch: 2.5.1", "asks for torch 2.5.1, but .* has 2.4.1"),
        ("python: 3.12", "asks for python 3.12"),
        ("packages: [torch==2.5.1]", "torch==2.5.1"),
        ("packages: [strict]", "strict.* wants torch==2.5.1. The torch of .* cannot be replaced"),
        ("packages: [hub>=2]", "asks for hub>=2, but .* has hub 1.0"),
        ("packages: [modern]", "holds hub==1.0, which stays"),
        ("packages: [./public/hub/hub-2.0-py3-none-any.whl]", "has hub 1.0"),
        ("flavor: devel", "chooses a base"),
    ],
)
def test_what_would_replace_something_of_the_parents_is_named(site, child, text, said):
    site.public.add("strict", requires=["torch==2.5.1"])
    site.public.add("modern", requires=["hub>=2"])
    with pytest.raises(InputError, match=said):
        child(text)


def test_an_older_release_that_fits_the_parent_is_taken_with_a_warning(site, child):
    site.public.add("modern", "1.0", ["hub"])
    site.public.add("modern", "2.0", ["hub>=2"])
    assert child("packages: [modern]").wheels[0].version == "1.0"
    assert f"modern went back from 2.0 to 1.0, to fit what {NAME} holds: hub 1.0" in site.told.warnings[0]


def test_check_needs_the_lock_and_then_judges_the_parents_build(site, child):
    (profile,) = load_profiles(site.write("child.yaml", f"from: {NAME}\n"))
    assert [finding.code for finding in check(profile).findings] == ["parent-unlocked"]
    child("torch: 2.4\n")
    assessment = check(profile)
    assert (str(assessment.plan.build), assessment.plan.base, assessment.findings) == ("2.4.1+cu118", NAME, ())
    assert [target.gpu for target in assessment.targets] == ["A100"]
