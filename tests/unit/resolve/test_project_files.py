"""The image holds the very files that a project's lock names, or envbuild's lock says why not."""

import base64
from dataclasses import replace

import pytest

from envbuild import InputError
from envbuild.catalog import load_catalog
from envbuild.common.errors import EnvbuildError
from envbuild.common.files import sha256_of
from envbuild.importing.importer import import_profile
from envbuild.profile.writer import dump_profile
from envbuild.resolve.freshness import faults
from envbuild.settings.parts import TORCH_INDEX
from tests.rig import packages
from tests.unit.resolve.test_project import uv

PYLOCK = 'lock-version = "1.0"\n'


@pytest.fixture
def secret(site):
    """A private wheel that a public package needs. A stranger has its name and version on the default index."""
    site.public.add("secret", "1.0", ["strangers-helper"])
    site.public.add("secret", "9.0")
    site.public.add("strangers-helper")
    site.public.add("tiny", requires=["secret"])
    site.project(".", "lab", ["tiny"])
    return site.private.add("secret", files={"secret/__init__.py": "ours = True"})


def held(site, text="", previous=None):
    return {package.name: package for package in site.lock(f"project: .\n{text}", previous).packages}


def pylock(site, wheel, where=""):
    file = f'{{name = "{wheel.name}", hashes = {{sha256 = "{sha256_of(wheel)}"}}}}'
    pins = f'[[packages]]\nname = "tiny"\nversion = "1.0"\n[[packages]]\nname = "secret"\nversion = "1.0"\n{where}\n'
    site.write("pylock.toml", f"{PYLOCK}{pins}wheels = [{file}]\n")


def listed_with_hash(site, name, wheel, more=""):
    """As Poetry and PDM write a lock."""
    file = f'{{file = "{wheel.name}", hash = "sha256:{sha256_of(wheel)}"}}'
    pins = '[[package]]\nname = "tiny"\nversion = "1.0"\n[[package]]\nname = "secret"\nversion = "1.0"\n'
    site.write(name, f"{pins}files = [{file}]\n{more}\n[metadata]\n")


def lock_with_uv_toml(site, wheel):
    site.write("uv.toml", '[[index]]\nurl = "./private"\n')
    uv(site, site.root, "lock")


def lock_with_a_flag(site, wheel):
    uv(site, site.root, "lock", "--index", site.private.url)


def lock_with_a_folder(site, wheel):
    site.write("uv.toml", '[[index]]\nurl = "./private/secret"\nformat = "flat"\n')
    (wheel.parent / "index.html").unlink()
    uv(site, site.root, "lock")


def pylock_with_an_index(site, wheel):
    pylock(site, wheel, f'index = "{site.private.url}"')


def pylock_with_only_a_url(site, wheel):
    pylock(site, wheel)
    text = (site.root / "pylock.toml").read_text()
    site.write("pylock.toml", text.replace(f'name = "{wheel.name}"', f'url = "{wheel.as_uri()}"'))


def pylock_with_an_archive(site, wheel):
    archive = f'archive = {{path = "private/secret/{wheel.name}", hashes = {{sha256 = "{sha256_of(wheel)}"}}}}'
    site.write("pylock.toml", f'{PYLOCK}[[packages]]\nname = "secret"\n{archive}\n')


def poetrys_lock(site, wheel):
    listed_with_hash(site, "poetry.lock", wheel, f'[package.source]\ntype = "legacy"\nurl = "{site.private.url}"')


def pdms_lock(site, wheel):
    site.project(".", "lab", ["tiny"], f'[[tool.pdm.source]]\nname = "ours"\nurl = "{site.private.url}"\n')
    listed_with_hash(site, "pdm.lock", wheel)


LOCKS = [
    *(lock_with_uv_toml, lock_with_a_flag, lock_with_a_folder, poetrys_lock, pdms_lock),
    *(pylock_with_an_index, pylock_with_only_a_url, pylock_with_an_archive),
]


@pytest.mark.parametrize("make_lock", LOCKS)
def test_a_strangers_package_does_not_replace_the_locked_file(site, secret, make_lock):
    make_lock(site, secret)
    lock = site.lock("project: .")
    locked = {package.name: package for package in lock.packages}
    assert locked["secret"].sha256 == sha256_of(secret)
    assert "strangers-helper" not in locked
    assert site.sources(site.profile("project: .")).url_of(locked["secret"]) == secret.as_uri()
    assert "secret" not in lock.departures
    assert not list(faults(lock, site.profile("project: .")))
    assert site.lock("project: .", lock) == lock


@pytest.mark.parametrize("make_lock", LOCKS)
def test_a_file_that_changed_since_it_was_locked_is_refused(site, secret, make_lock):
    make_lock(site, secret)
    if make_lock is lock_with_a_folder:  # uv.lock has no hashes for a folder's files
        uv(site, site.root, "export", "-o", "pylock.toml")
        (site.root / "uv.lock").unlink()
    site.private.add("secret", files={"secret/__init__.py": "changed = True"})
    with pytest.raises(EnvbuildError, match=r"another hash|are locked for secret|is locked for secret"):
        site.lock("project: .")


def test_a_hash_that_no_source_has_is_refused_and_the_strangers_code_never_runs(site, secret, tmp_path):
    source = packages.project(tmp_path / "theirs", "secret", setup_extra=f"open({str(tmp_path / 'ran')!r}, 'w')")
    for wheel in (site.public.folder / "secret").glob("*.whl"):
        wheel.unlink()
    packages.sdist(site.public.folder / "secret", source, "secret")
    site.public.list_files("secret")
    listed_with_hash(site, "pdm.lock", secret)
    with pytest.raises(InputError, match=r"(?s)pdm\.lock: no source .* secret 1\.0.*under `indexes`"):
        site.lock("project: .")
    assert not (tmp_path / "ran").exists()
    assert held(site, "indexes: ./private")["secret"].sha256 == sha256_of(secret)


def test_a_release_that_the_sites_mirror_lacks_is_refused_until_the_profile_names_another(site, secret):
    pylock(site, secret, f'index = "{site.public.url}"')
    (site.public.folder / "secret" / secret.name).unlink()
    site.public.list_files("secret")
    with pytest.raises(InputError, match="name another version under `overrides`"):
        site.lock("project: .")
    assert held(site, "overrides: [secret==9.0]")["secret"].version == "9.0"


def test_a_pin_that_the_image_does_not_need_may_be_out_of_reach(site, secret):
    listed_with_hash(site, "pdm.lock", secret)
    site.project(".", "lab", ["numpy"])
    assert "secret" not in held(site)


def test_a_laptops_mirror_is_not_asked_for_what_the_default_index_has(site, secret, server):
    pylock(site, site.public.add("secret", "1.0"), f'index = "{server.url}/mirror"')
    assert (held(site)["secret"].source, server.requests) == ("pypi", [])


def test_the_login_in_a_locks_index_serves_its_files_and_is_not_stored(site, secret, server):
    server.answer("/ours/secret/", f'<a href="/files/{secret.name}">file</a>')
    server.answer(f"/files/{secret.name}", secret.read_bytes())
    pylock(site, secret, f'index = "{server.url.replace("//", "//me:hunter2hunter2@")}/ours"')
    login = "Basic " + base64.b64encode(b"me:hunter2hunter2").decode()

    class BehindALogin(dict):
        def get(self, path, default):
            _, _, headers = server.requests[-1]
            return super().get(path, default) if headers["Authorization"] == login else (401, b"", {})

    server.answers = BehindALogin(server.answers)
    assert held(site)["secret"].location == f"{server.url}/ours"


@pytest.mark.parametrize("has_extra_index", [False, True])
def test_a_pin_that_must_move_stays_with_its_own_index_and_the_lock_says_why(site, secret, has_extra_index):
    pylock_with_an_index(site, secret)
    if has_extra_index:
        site.configure(extra_index_urls=(site.torch.url + "/torch",))
    with pytest.raises(InputError, match="do not fit together"):
        site.lock("project: .\npackages: ['secret>1']")
    site.private.add("secret", "1.5")
    lock = site.lock("project: .\npackages: ['secret>1']")
    assert [package.version for package in lock.packages if package.name == "secret"] == ["1.5"]
    assert lock.departures == {"secret": "the pinned 1.0 does not fit the profile, its torch or its system"}


def test_a_lock_for_another_python_gets_the_same_release_from_the_same_index(site, secret):
    pylock(site, site.private.add("secret", tag="cp312-cp312-linux_x86_64"))
    lock = site.lock("project: .\nextra_indexes: ./private")
    assert sha256_of(secret) in {package.sha256 for package in lock.packages}
    assert "names no file of 1.0" in lock.departures["secret"]


@pytest.mark.parametrize(("variant", "source"), [("cu118", "torch"), ("cu121", "pypi")])
def test_a_pin_from_the_torch_index_comes_from_it_if_that_is_the_images_cuda(site, secret, variant, source):
    pylock(site, site.torch.add("secret", files={"built_for_torch.py": ""}), f'index = "{TORCH_INDEX}/{variant}"')
    lock = site.lock("project: .")
    assert [package.source for package in lock.packages if package.name == "secret"] == [source]
    assert ("secret" in lock.departures) == (source == "pypi")


def test_the_torch_indexs_copy_with_no_hash_comes_from_the_default_index(site, secret):
    pin = f'name = "secret"\nversion = "1.0"\nindex = "{TORCH_INDEX}/cu118"\nwheels = [{{name = "{secret.name}"}}]'
    site.write("pylock.toml", f"{PYLOCK}[[packages]]\n{pin}")
    assert (held(site)["secret"].version, held(site)["secret"].source) == ("1.0", "pypi")


def test_the_locked_wheel_wins_over_a_later_one_that_suits_better(site, secret):
    pylock_with_an_index(site, secret)
    site.private.add("secret", tag="cp311-cp311-linux_x86_64")
    assert held(site)["secret"].filename == secret.name


def test_a_source_that_the_profile_names_wins_and_the_lock_says_so(site, secret):
    pylock_with_an_index(site, secret)
    fork = packages.wheel(site.root / "fork", "secret", "1.0")
    assert site.lock(f"project: .\npackages: [{fork}]").departures == {"secret": "the profile names its source"}


def test_only_an_override_replaces_a_locked_archive_by_an_indexs_release(site, secret):
    pylock_with_an_archive(site, secret)
    site.write("pylock.toml", (site.root / "pylock.toml").read_text() + 'version = "1.0"')
    with pytest.raises(InputError, match="do not fit together"):
        site.lock("project: .\npackages: [secret==9.0]")
    assert "1.0 does not fit" in site.lock("project: .\noverrides: [secret==9.0]").departures["secret"]


def test_a_lock_that_holds_the_strangers_file_is_stale_and_is_put_right(site, secret):
    pylock(site, site.public.add("secret", "1.0"))
    wrong = site.lock("project: .")
    pylock_with_an_index(site, secret)
    profile = site.profile("project: .")
    assert [fault.package for fault in faults(replace(wrong, departures={}), profile)] == ["secret"]
    assert held(site, previous=wrong)["secret"].sha256 == sha256_of(secret)


def test_the_default_groups_of_a_pylock_count(site):
    for version in ("1.0", "2.0"):
        site.public.add("tiny", version)
    site.project(".", "lab", ["tiny"])
    pin = 'name = "tiny"\nversion = "1.0"\nmarker = "\\"default\\" in dependency_groups"\n'
    site.write("pylock.toml", f'{PYLOCK}default-groups = ["default"]\n[[packages]]\n{pin}')
    assert held(site)["tiny"].version == "1.0"


@pytest.mark.parametrize(
    "table",
    [
        '[tool.uv]\nexclude-dependencies = ["Secret", "setuptools"]',
        '[tool.uv]\nexclude-dependencies = [{package = {name = "tiny"}, dependencies = ["secret"]}]',
        '[tool.pdm.resolution]\nexcludes = ["secret"]',
    ],
)
def test_what_a_project_excludes_stays_out(site, secret, table):
    with_it = site.lock("project: .")
    site.project(".", "lab", ["tiny"], table)
    if "uv" in table:
        uv(site, site.root, "lock")
    assert set(held(site)) == {"tiny", "torch", "numpy", "pip", "setuptools", "ninja"}
    assert "secret" in [fault.package for fault in faults(with_it, site.profile("project: ."))]


@pytest.mark.parametrize("needed_as", ["forked", "forked @ git+{}@main"])
def test_a_dependency_that_is_locked_from_git_gets_that_commit(site, needed_as):
    site.public.add("forked", "9.0")
    fork = site.project("fork", "forked")
    commit = packages.commit_all(fork)
    packages.git(fork, "commit", "--allow-empty", "--message=later")
    user = packages.wheel(site.root, "user", "1.0", [needed_as.format(fork.as_uri())])
    site.project(".", "lab", [f"user @ {user.as_uri()}"])
    pin = f'name = "forked"\nvcs = {{type = "git", url = "{fork.as_uri()}", commit-id = "{commit}"}}\n'
    site.write("pylock.toml", f"{PYLOCK}[[packages]]\n{pin}")
    assert held(site)["forked"].commit == commit


def test_pdms_overrides_hold(site, secret):
    site.project(".", "lab", ["tiny"], '[tool.pdm.resolution.overrides]\nsecret = "1.0"')
    assert held(site)["secret"].version == "1.0"


@pytest.mark.parametrize("make_lock", [pylock_with_an_index, pylock_with_only_a_url, poetrys_lock])
def test_a_profile_that_is_made_from_a_lock_alone_gets_its_files(site, secret, make_lock):
    make_lock(site, secret)
    (site.root / "pyproject.toml").unlink()
    (path,) = [path for path in (site.root / "pylock.toml", site.root / "poetry.lock") if path.exists()]
    profile, _ = import_profile(path, site.profile(), load_catalog())
    text = dump_profile(profile, named=False).partition("python: '3.11'\n")[2]
    assert sha256_of(secret) in {package.sha256 for package in site.lock(text).packages}


def test_a_locked_wheel_may_have_capitals_in_its_name(site):
    """As PyYAML's and MarkupSafe's have. uv's export spells such a name anew."""
    wheel = site.public.add("tiny")
    wheel = wheel.rename(wheel.with_name(wheel.name.replace("tiny", "Tiny")))
    site.public.list_files("tiny")
    site.project(".", "lab", ["tiny"])
    uv(site, site.root, "lock")
    assert held(site)["tiny"].filename == wheel.name
