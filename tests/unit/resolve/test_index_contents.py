"""What `init --from` learns from the inside of packages."""

from datetime import date

import pytest

from envbuild.catalog import load_catalog
from envbuild.importing.importer import import_profile
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import Requirement
from envbuild.resolve.advice.index_contents import IndexContents
from tests.rig import packages


@pytest.fixture
def imported(site):
    def imported(files):
        for name, text in files.items():
            site.write(f"lab/{name}", text)
        return import_profile(
            site.root / "lab",
            Profile(site.root / "p.yaml", "p", "", "", ""),
            load_catalog(),
            open_contents=lambda profile: IndexContents(site.sources(profile), None, "x86_64"),
        )

    return imported


def names(profile):
    return [entry.name for entry in profile.packages]


def test_what_a_declared_package_surely_brings_is_not_added(site, imported):
    site.public.add("big", requires=["middle", "wandb; extra == 'logs'", "timm; python_version < '3.9'"])
    site.public.add("middle", requires=["einops", "rare-helper"])
    profile, _ = imported({"requirements.txt": "big", "train.py": "import einops, rare_helper, wandb, timm"})
    assert (names(profile), len(profile.scripts)) == (["big", "wandb", "timm"], 1)


def test_a_module_with_another_name_is_found_in_its_wheel(site, imported):
    site.public.add("rare", files={"oddly/__init__.py": ""})
    profile, _ = imported({"requirements.txt": "rare", "train.py": "import oddly.named"})
    assert (names(profile), len(profile.scripts)) == (["rare"], 1)


def test_the_release_of_the_codes_time_counts(dated_site):
    dated_site.public.add("big", "1.0", requires=["old"], day="2020-01-01")
    dated_site.public.add("big", "2.0", requires=["new"], day="2024-01-01")
    contents = IndexContents(dated_site.sources(dated_site.profile()), date(2022, 1, 1), "x86_64")
    assert contents.brought_by([Requirement("big")]) == {"big", "old"}


def test_only_a_release_with_no_wheel_moves_to_conda(site, imported):
    site.public.add("pycairo")
    (site.public.folder / "dlib").mkdir()
    packages.sdist(site.public.folder / "dlib", packages.project(site.root / "source", "dlib"), "dlib")
    site.public.list_files("dlib")
    profile, _ = imported({"requirements.txt": "dlib>=1\npycairo"})
    assert (names(profile), profile.conda) == (["pycairo"], ("dlib>=1",))


def test_a_page_that_is_gone_takes_its_own_packages_with_it(imported, server):
    profile, notes = imported({"README.md": f"`pip install only-there einops -f {server.url}/gone.html`"})
    assert (names(profile), profile.find_links) == (["einops"], ())
    assert any("does not answer; nor only-there" in note for note in notes)


def test_with_no_index_the_imports_are_added_all_the_same(site, imported):
    site.configure(index_url="http://127.0.0.1:9")
    profile, notes = imported({"requirements.txt": "big", "train.py": "import einops"})
    assert names(profile) == ["big", "einops"]
    assert any(note.startswith("not checked: what the listed packages bring") for note in notes)
