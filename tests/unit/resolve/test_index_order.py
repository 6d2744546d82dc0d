"""Indexes are searched as by the tool whose file names them, and a name that two packages have is never guessed."""

import pytest

from envbuild.common.errors import HostError, InputError
from envbuild.common.files import sha256_of
from tests.rig import packages
from tests.unit.resolve.conftest import Index

OURS = {"ours.py": ""}
STATIC = '[project]\nname = "tiny"\nversion = "3.0"\n'
POETRY = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\ntiny = "{}"\n'


@pytest.fixture
def old_copies(site):
    """A public index that has an old release of `tiny`, as the default index does."""
    index = Index(site.root / "copies")
    for one in (index, site.public):
        one.add("tiny", "1.0")
    site.public.add("tiny", "2.0")
    site.public.add("user", requires=["tiny"])
    return index


def poetry_source(name, priority, url=""):
    return f'[[tool.poetry.source]]\nname = "{name}"\npriority = "{priority}"\n' + (f'url = "{url}"\n' if url else "")


@pytest.mark.parametrize("wanted", ["tiny", "user"])
@pytest.mark.parametrize("named_by", ["requirements", "key", "site", "poetry", "pdm", "uv"])
def test_an_old_copy_in_an_extra_index_does_not_hide_a_newer_release(site, old_copies, named_by, wanted):
    url = old_copies.url
    tables = {
        "poetry": poetry_source("copies", "primary", url) + poetry_source("PyPI", "primary"),
        "pdm": f'[[tool.pdm.source]]\nname = "copies"\nurl = "{url}"\n',
        "uv": f'[tool.uv]\nindex-strategy = "unsafe-best-match"\nextra-index-url = ["{url}"]\n',
    }
    site.project(".", "lab", [wanted], tables.get(named_by, ""))
    site.write("r.txt", f"--extra-index-url {url}\n{wanted}\n")
    if named_by == "site":
        site.configure(extra_index_urls=(url,))
    texts = {"requirements": "requirements: r.txt", "key": f"extra_indexes: {url}\npackages: [{wanted}]"}
    assert site.locked(texts.get(named_by, "project: ."))["tiny"] == ("2.0", "pypi")
    assert site.told.warnings == []


def test_a_copy_is_known_by_its_content_where_no_hash_is_listed(site, old_copies):
    (old_copies.folder / "tiny/index.html").unlink()
    site.configure(extra_find_links=(f"{old_copies.url}/tiny",))
    assert site.locked("packages: [tiny]")["tiny"] == ("2.0", "pypi")


def test_uvs_first_index_is_the_only_one(site, old_copies):
    site.project(".", "lab", ["tiny"])
    site.write("uv.toml", f'[[index]]\nurl = "{old_copies.url}"\n')
    assert site.locked("project: .")["tiny"] == ("1.0", "index")


def test_uvs_flat_index_is_the_only_one_too(site, old_copies):
    site.project(".", "lab", ["user"], f'[[tool.uv.index]]\nurl = "{old_copies.url}/tiny"\nformat = "flat"\n')
    assert site.locked("project: .")["tiny"] == ("1.0", "find-links")


@pytest.mark.parametrize("option", ["--extra-index-url", "-i"])
def test_a_public_index_does_not_beat_a_private_one_that_is_listed_after_it(site, old_copies, option):
    ours = site.private.add("tiny", "2.0", files=OURS)
    site.write("r.txt", f"--extra-index-url ./copies\n{option} ./private\ntiny\n")
    assert sha256_of(ours) in {package.sha256 for package in site.lock("requirements: r.txt").packages}


@pytest.mark.parametrize("wanted", ["user", "tiny==2.0", "new-user"])
def test_a_version_that_an_extra_index_has_only_for_another_python_is_still_found(site, old_copies, wanted):
    old_copies.add("tiny", "2.0", tag="cp37-cp37m-linux_x86_64")
    site.public.add("new-user", requires=["tiny>=2"])
    site.configure(extra_index_urls=(old_copies.url,))
    assert site.locked(f"packages: ['{wanted}']")["tiny"] == ("2.0", "pypi")


@pytest.mark.parametrize("wanted", ["tiny", "user", "tiny>=1"])
def test_two_packages_of_one_name_are_refused_and_each_remedy_works(site, old_copies, wanted):
    site.private.add("tiny", "0.5", files=OURS)
    site.write("r.txt", f"--extra-index-url ./private\n{wanted}\n")
    with pytest.raises(InputError, match=r"private has tiny 0\.5, and the default index has 2\.0. They share no file"):
        site.lock("requirements: r.txt")
    assert site.locked("requirements: r.txt\nconstraints: [tiny==2.0]")["tiny"] == ("2.0", "pypi")
    if wanted != "tiny>=1":
        for remedy in ("indexes: ./private", "constraints: [tiny==0.5]"):
            assert site.locked(f"requirements: r.txt\n{remedy}")["tiny"] == ("0.5", "index")


def test_an_extension_with_a_namesake_is_refused_before_it_is_read(site):
    for index, version in ((site.private, "0.5"), (site.public, "2.0")):
        site.write(index.folder / f"ops/ops-{version}.tar.gz", "no archive")
        index.list_files("ops")
    with pytest.raises(InputError, match="They share no file"):
        site.lock("extra_indexes: ./private\nextensions: [ops]")


def test_an_older_release_that_is_taken_for_its_wheel_is_named(site, old_copies):
    site.public.add("tiny", "3.0", tag="cp37-cp37m-linux_x86_64")
    packages.sdist(site.public.folder / "tiny", site.write("source/pyproject.toml", STATIC).parent, "tiny", "3.0")
    site.public.list_files("tiny")
    assert site.locked("packages: [tiny]")["tiny"] == ("2.0", "pypi")
    assert "tiny went back to 2.0: 3.0 has no wheel for this image" in site.told.steps


def test_there_is_no_doubt_where_pip_would_take_the_private_package_too(site, old_copies):
    site.private.add("tiny", "0.5", files=OURS)
    site.private.add("in-house", requires=["tiny<1"])
    assert site.locked("extra_indexes: ./private\npackages: [in-house]")["tiny"] == ("0.5", "index")


def test_a_sites_own_package_stays_and_the_newer_namesake_is_named(site, old_copies):
    site.private.add("tiny", "0.5", files=OURS)
    site.configure(extra_index_urls=(site.private.url,))
    assert site.locked("packages: [tiny]")["tiny"] == ("0.5", "site")
    assert "the default index has 2.0" in site.told.warnings[0]


@pytest.mark.parametrize(("wanted", "expected"), [("*", ("2.0", "pypi")), (">=3", ("3.0", "index"))])
def test_poetrys_supplemental_source_gives_only_what_pypi_lacks(site, old_copies, wanted, expected):
    for version in ("2.0", "3.0"):
        old_copies.add("tiny", version, files=OURS)
    site.write("pyproject.toml", POETRY.format(wanted) + poetry_source("copies", "supplemental", old_copies.url))
    assert site.locked("project: .")["tiny"] == expected


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ('include_packages = ["ti*"]', ("0.5", "index")),
        ('exclude_packages = ["*"]', ("2.0", "pypi")),
        ("[tool.pdm.resolution]\nrespect-source-order = true", ("2.0", "pypi")),
    ],
)
def test_pdms_rules_for_its_sources_hold(site, old_copies, more, expected):
    site.private.add("tiny", "0.5", files=OURS)
    site.project(".", "lab", ["user"], f'[[tool.pdm.source]]\nname = "ours"\nurl = "{site.private.url}"\n{more}\n')
    assert site.locked("project: .")["tiny"] == expected


@pytest.mark.parametrize(
    ("wanted", "limit", "expected"),
    [("^1.0 || ^2.0", "", "2.0"), ("^1.0 || ^3.0", "<3", "1.0"), ("1.0 | >=3", "", "3.0"), ("<1 || ~2.0", "", "2.0")],
)
def test_poetrys_alternatives_admit_nothing_else(site, old_copies, wanted, limit, expected):
    site.public.add("tiny", "3.0")
    site.write("pyproject.toml", POETRY.format(wanted))
    assert site.locked(f"project: .\nconstraints: ['tiny{limit}']")["tiny"][0] == expected


def test_poetrys_alternatives_hold_for_python(site):
    site.write("pyproject.toml", POETRY.format("*") + 'python = "~3.10 || ~3.12"\n')
    assert site.profile("project: .").project.requires_python == ">=3.10,<3.13,!=3.11.*"


LOGIN_PAGES = [
    '<form action="/session"><input name="user"><input type="password"></form><a href="/forgot">Forgot it?</a>',
    "<h1>Please sign in</h1>",
    '<meta http-equiv="refresh" content="0; url=/portal">',
]


@pytest.mark.parametrize("page", LOGIN_PAGES)
@pytest.mark.parametrize("role", ["default", "named"])
def test_a_login_page_is_the_hosts_fault(site, old_copies, server, page, role):
    for name in ("tiny", "numpy", "pip", "setuptools"):
        server.answer(f"/{name}/", page, headers={"Content-Type": "text/html"})
    if role == "default":
        site.configure(index_url=server.url)
    with pytest.raises(HostError, match="answers with a login page"):
        site.lock("packages: [tiny]\n" + (f"indexes: {server.url}" if role == "named" else ""))


@pytest.mark.parametrize("name", ["login", "django-login", "sso", "authenticator"])
def test_an_empty_page_is_no_login_page_whatever_its_projects_name(site, server, name):
    server.answer(f"/{name}/", f"<title>Links for {name}</title><h1>Links for {name}</h1>")
    assert site.sources(site.profile(f"indexes: {server.url}")).candidates(name) == []
