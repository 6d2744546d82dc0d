"""What the lock says when packages do not fit the image's torch or each other, and the ways out."""

import pytest

from envbuild import InputError


def refusal(site, text):
    with pytest.raises(InputError) as raised:
        site.lock(text)
    return raised.value


def test_a_conflict_names_the_package_its_torch_and_the_profile_that_resolves(site):
    site.public.add("server", "0.7", ["torch==2.5.1"])
    site.public.add("server", "0.6", ["torch==2.5.0"])
    site.public.add("server", "0.8", ["torch==2.6.0"])
    error = refusal(site, "packages: [server==0.7]")
    assert "the profile has torch 2.4.1, but server==0.7 wants torch==2.5.1" in error.message
    assert error.fix.startswith("set `torch: 2.5.1`")


def test_a_pin_on_a_companion_is_told_as_the_torch_that_goes_with_it(dated_site):
    dated_site.public.add("server", "0.7", ["torchvision==0.20.0"])
    assert "wants torch 2.5.0 (torchvision==0.20.0)" in refusal(dated_site, "packages: [server==0.7]").message


def test_a_conflict_offers_the_release_that_fits(site):
    site.public.add("attention", "0.1", ["torch==2.3.0"])
    site.public.add("attention", "0.2", ["torch==2.4.1"])
    assert "write `attention==0.2` for `attention==0.1`" in refusal(site, "packages: [attention==0.1]").fix


def test_a_long_conflict_is_still_a_conflict(site):
    for number in range(80):
        site.public.add("a-package-with-many-releases", f"1.{number}", [f"torch==2.5.{number}"])
    assert "a-package-with-many-releases" in refusal(site, "packages: [a-package-with-many-releases]").message


def test_overrides_replace_wrong_metadata(site):
    site.public.add("strict", requires=["torch==2.3.0", "helper<1", "spare"])
    site.public.add("helper", "2.0")
    site.public.add("unneeded")
    assert "`overrides: [torch]`" in refusal(site, "packages: [strict]").fix
    overrides = """overrides: [torch, helper>=2, unneeded, 'spare ; sys_platform == "never"']"""
    locked = site.locked(f"packages: [strict]\n{overrides}")
    assert (locked["torch"], locked["helper"]) == (("2.4.1+cu118", "torch"), ("2.0", "pypi"))
    assert not {"spare", "unneeded"} & set(locked)


def test_going_back_to_a_far_older_release_is_a_warning_once(dated_site):
    dated_site.public.add("server", "0.2", ["torch>=2"], day="2023-12-01")
    dated_site.public.add("server", "0.7", ["torch==2.5.1"], day="2025-02-01")
    first = dated_site.lock("packages: [server]")
    dated_site.lock("packages: [server]", previous=first)
    (warning,) = dated_site.told.warnings
    assert "server went back to 0.2 to fit torch 2.4.1: the current server 0.7 wants torch==2.5.1" in warning
    assert "set `torch: 2.5.1`" in warning


@pytest.mark.parametrize(("requires", "day"), [("torch==2.4.1", "2023-12-01"), ("torch>=2", "2024-09-20")])
def test_a_release_that_is_made_for_our_torch_or_from_its_time_is_no_warning(dated_site, requires, day):
    dated_site.public.add("attention", "0.2", [requires], day=day)
    dated_site.public.add("attention", "0.7", ["torch==2.5.1"], day="2025-02-01")
    assert dated_site.locked("packages: [attention]")["attention"][0] == "0.2"
    assert dated_site.told.warnings == []


def test_of_a_pages_wheels_the_one_for_our_torch_is_taken(site):
    for label in ("pt23cu118", "pt24cu118", "pt25cu118"):
        site.private.add("scatter", f"2.1+{label}")
    locked = site.locked("packages: [scatter]\nfind_links: [private/scatter]")
    assert locked["scatter"][0] == "2.1+pt24cu118"


def test_a_page_with_wheels_for_another_torch_only_is_refused(site):
    site.private.add("scatter", "2.1+pt21cu118")
    assert "was built for torch 2.1" in refusal(site, "packages: [scatter]\nfind_links: [private/scatter]").message
