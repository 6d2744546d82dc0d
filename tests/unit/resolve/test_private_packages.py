"""A requirement comes from the source that its author named, and never from a stranger with the same name."""

import pytest

from envbuild.common.errors import HostError, InputError
from tests.rig import packages


@pytest.fixture(autouse=True)
def indexes(site):
    site.public.add("tiny", "9.0")
    site.public.add("other", "9.0")
    site.private.add("tiny", "0.5")
    site.private.add("needs-other", requires=["other"])


def test_the_profiles_index_wins_over_a_newer_public_release(site):
    assert site.locked("indexes: ./private\npackages: [tiny]\n")["tiny"] == ("0.5", "index")


def test_an_index_that_is_added_later_wins_over_the_earlier_pin(site):
    previous = site.lock("packages: [tiny]\n")
    assert site.locked("indexes: ./private\npackages: [tiny]\n", previous)["tiny"] == ("0.5", "index")


@pytest.mark.parametrize("options", ["-i ./private", "--no-index --find-links ./private/tiny"])
def test_a_requirements_files_source_wins(site, options):
    site.write("r.txt", f"{options}\ntiny\n")
    assert site.locked("requirements: r.txt\npackages: [other]\n")["tiny"][0] == "0.5"


@pytest.mark.parametrize("options", ["-i ./private", "--no-index --find-links ./private/needs-other"])
@pytest.mark.parametrize(("wanted", "missing"), [("other", "other"), ("tiny>=1", "tiny"), ("needs-other", "other")])
def test_a_file_that_turns_the_default_index_off_gets_nothing_from_it(site, options, wanted, missing):
    site.write("r.txt", f"{options}\n{wanted}\n")
    with pytest.raises(InputError, match=rf"r\.txt:2: {missing}.* is in none of the named sources"):
        site.lock("requirements: r.txt\n")


def test_a_barred_dependency_is_blamed_on_the_line_that_needs_it(site):
    site.private.add("alone")
    site.write("r.txt", "-i ./private\nalone\nneeds-other\n")
    with pytest.raises(InputError, match=r"r\.txt:3: other"):
        site.lock("requirements: r.txt\n")


def test_a_dependency_that_the_profile_lists_itself_may_be_public(site):
    site.write("r.txt", "-i ./private\nneeds-other\n")
    assert site.locked("requirements: r.txt\npackages: [other]\n")["other"] == ("9.0", "pypi")


def test_the_sites_no_index_bars_every_package(site):
    site.configure(no_index=True)
    with pytest.raises(InputError, match="none of the named sources"):
        site.lock("packages: [other]\n")


def test_the_sites_extra_index_wins(site):
    site.configure(extra_index_urls=(site.private.url,))
    assert site.locked("packages: [tiny]\n")["tiny"] == ("0.5", "site")


def test_a_sites_copy_of_a_public_file_is_locked_as_public(site):
    site.private.add("other", "9.0")
    site.configure(extra_index_urls=(site.private.url,))
    assert site.locked("packages: [other]\n")["other"] == ("9.0", "pypi")


def test_relocking_at_a_site_without_the_extra_index_is_refused(site):
    site.configure(extra_index_urls=(site.private.url,))
    previous = site.lock("packages: [tiny]\n")
    site.configure(extra_index_urls=())
    with pytest.raises(HostError, match="extra-index-url"):
        site.lock("packages: [tiny, other]\n", previous)


def test_a_constraint_gives_a_dependency_its_file(site):
    site.public.add("needs-tiny", requires=["tiny"])
    text = "packages: [needs-tiny]\nconstraints: ['tiny @ ./private/tiny/tiny-0.5-py3-none-any.whl']\n"
    assert site.locked(text)["tiny"] == ("0.5", "path")


def test_uv_sources_with_a_path(site):
    site.project("vendor/tiny", "tiny")
    site.project("app", "app", ["tiny"], '[tool.uv.sources]\ntiny = {path = "../vendor/tiny"}\n')
    assert site.locked("packages: [./app]\n")["tiny"] == ("1.0", "path")


def test_uv_sources_with_a_workspace(site):
    site.project("app/members/tiny", "tiny")
    tables = '[tool.uv.sources]\ntiny = {workspace = true}\n[tool.uv.workspace]\nmembers = ["members/*"]\n'
    site.project("app", "app", ["tiny"], tables)
    assert site.locked("packages: [./app]\n")["tiny"] == ("1.0", "path")


def test_uv_sources_with_an_index_for_this_platform(site):
    tables = f"""
        [tool.uv.sources]
        tiny = [{{index = "elsewhere", marker = "sys_platform == 'darwin'"}}, {{index = "own"}}]
        torch = {{index = "nowhere"}}
        [[tool.uv.index]]
        name = "own"
        url = "{site.private.url}"
    """
    site.project("app", "app", ["tiny", "torch"], tables)
    assert site.locked("packages: [./app]\n")["tiny"] == ("0.5", "index")


def test_uv_sources_with_a_repository_whose_own_paths_stay_inside_it(site):
    site.project("repo/other", "other")
    repository = site.project("repo", "tiny", ["other"], '[tool.uv.sources]\nother = {path = "other"}\n')
    commit = packages.commit_all(repository)
    site.project("app", "app", ["tiny"], f'[tool.uv.sources]\ntiny = {{git = "{repository.as_uri()}"}}\n')
    lock = site.lock("packages: [./app]\n")
    assert {package.name: package.commit for package in lock.packages if package.source == "git"} == {
        "tiny": commit,
        "other": commit,
    }


def test_uv_sources_hold_for_what_only_another_package_needs(site):
    site.public.add("needs-tiny", requires=["tiny"])
    site.project("vendor/tiny", "tiny")
    site.project("app", "app", ["needs-tiny"], '[tool.uv.sources]\ntiny = {path = "../vendor/tiny"}\n')
    assert site.locked("packages: [./app]\n")["tiny"] == ("1.0", "path")


def test_poetrys_source_is_followed(site):
    tables = f"""
        [tool.poetry.dependencies]
        tiny = {{source = "own"}}
        [[tool.poetry.source]]
        name = "own"
        url = "{site.private.url}"
    """
    site.project("app", "app", ["tiny"], tables)
    assert site.locked("packages: [./app]\n")["tiny"] == ("0.5", "index")


@pytest.mark.parametrize(
    ("source", "message"), [("{workspace = true}", "no such member"), ('{index = "unknown"}', "which is not listed")]
)
def test_a_source_that_leads_nowhere_is_wrong_input(site, source, message):
    site.project("app", "app", ["tiny"], f"[tool.uv.sources]\ntiny = {source}\n")
    with pytest.raises(InputError, match=message):
        site.lock("packages: [./app]\n")


def test_a_dependencys_url_is_followed(site):
    site.project("app", "app", [f"tiny @ {site.private.url}/tiny/tiny-0.5-py3-none-any.whl"])
    assert site.locked("packages: [./app]\n")["tiny"] == ("0.5", "path")


@pytest.fixture
def app_with_extras(site):
    """Its extra `gpu` needs the private `tiny`, and `all` needs `gpu`."""
    url = f"{site.private.url}/tiny/tiny-0.5-py3-none-any.whl"
    site.project("app", "app", more=f'[project.optional-dependencies]\ngpu = ["tiny @ {url}"]\nall = ["app[gpu]"]\n')
    site.project("user", "user", ["app[all]"])
    site.public.add("public-user", requires=["app[gpu]"])


@pytest.mark.parametrize("wanted", ["'./app[all]'", "./app, ./user", "./user, ./app", "./app, public-user"])
def test_a_url_under_an_extra_is_followed_whoever_asks_for_the_extra(site, app_with_extras, wanted):
    assert site.locked(f"packages: [{wanted}]\n")["tiny"] == ("0.5", "path")


def test_a_url_under_an_extra_that_nobody_asks_for_is_not_followed(site, app_with_extras):
    assert site.locked("packages: [./app, tiny]\n")["tiny"] == ("9.0", "pypi")


def test_a_url_under_an_unused_extra_does_not_replace_the_plain_dependency(site):
    url = f"{site.private.url}/tiny/tiny-0.5-py3-none-any.whl"
    site.project("app", "app", ["tiny"], f'[project.optional-dependencies]\ndev = ["tiny @ {url}"]\n')
    assert site.locked("packages: [./app]\n")["tiny"] == ("9.0", "pypi")


@pytest.mark.parametrize("url", ["{root:uri}/tiny", "file:tiny", "./tiny"])
def test_a_dependency_at_a_relative_url_is_not_taken_from_the_default_index(site, url):
    site.project("app", "app", [f"tiny @ {url}"])
    with pytest.raises(InputError, match="app needs tiny from"):
        site.lock("packages: [./app]\n")


def test_the_profile_may_supply_a_dependency_at_a_relative_url(site):
    site.project("app/tiny", "tiny")
    site.project("app", "app", ["tiny @ {root:uri}/tiny"])
    assert site.locked("packages: [./app, ./app/tiny]\n")["tiny"] == ("1.0", "path")
