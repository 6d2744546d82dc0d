import os
import pwd
from pathlib import Path

import pytest

from envbuild import HostError, InputError, load_settings
from envbuild.common.masking import mask

USERS_FILE = ".config/envbuild/envbuild.yaml"


def test_the_folders_file_overrides_the_users_key_by_key(write):
    write(USERS_FILE, "builder: classic\ncompression: zstd\n")
    write("envbuild.yaml", "builder: buildkit\ncompression:\n")
    settings = load_settings()
    assert (settings.builder, settings.compression) == ("buildkit", "zstd")


def test_a_variable_overrides_a_file(write, monkeypatch):
    write("envbuild.yaml", "check_timeout: 1\n")
    monkeypatch.setenv("ENVBUILD_CHECK_TIMEOUT", "2")
    assert load_settings().check_timeout == 2


def test_a_flag_overrides_a_variable(monkeypatch):
    monkeypatch.setenv("ENVBUILD_CHECK_TIMEOUT", "2")
    assert load_settings(check_timeout="3").check_timeout == 3


def test_an_unknown_keyword_is_refused():
    with pytest.raises(InputError, match="unknown setting `colour`"):
        load_settings(colour="red")


@pytest.mark.parametrize("url", ["index.invalid", "https://index.invalid:port/simple", "https://[::1/x", "https://"])
def test_an_ill_formed_url_is_refused_at_its_place(write, url):
    write("envbuild.yaml", f"index_url: '{url}'\n")
    with pytest.raises(InputError, match=r"envbuild\.yaml:1: expected a URL"):
        load_settings()


def test_a_folder_counts_as_a_url(tmp_path):
    assert load_settings(index_url="./simple").index_url == (tmp_path / "simple").as_uri()


def test_a_registry_loses_its_scheme():
    assert load_settings(registry_mirror="https://hub.invalid:5000/cache/").registry_mirror == "hub.invalid:5000/cache"


def test_a_password_in_a_setting_is_masked_from_then_on():
    load_settings(index_url="https://me:hunter2hunter2@index.invalid")
    assert mask("it is hunter2hunter2") == "it is ***"


@pytest.fixture
def pip_conf(write, monkeypatch):
    def pip_conf(text):
        monkeypatch.setenv("PIP_CONFIG_FILE", str(write("pip.conf", text)))
        monkeypatch.setattr("envbuild.settings.pip_config._files", lambda: ["pip.conf"])  # not this machine's own

    return pip_conf


def test_pips_extra_indexes_are_followed(pip_conf):
    pip_conf("[global]\nextra-index-url =\n  https://a.invalid/simple\n  https://b.invalid/simple\n")
    assert load_settings().extra_index_urls == ("https://a.invalid/simple", "https://b.invalid/simple")


def test_pips_find_links_may_be_folders_or_pages(pip_conf, tmp_path):
    pip_conf("[install]\nfind_links = wheels https://a.invalid/wheels/\n")
    assert load_settings().extra_find_links == ((tmp_path / "wheels").as_uri(), "https://a.invalid/wheels/")


def test_pips_no_index_is_followed(pip_conf):
    pip_conf("[global]\nno-index = yes\n")
    assert load_settings().no_index


def test_pips_variable_overrides_its_file(pip_conf, monkeypatch):
    pip_conf("[global]\nindex-url = https://file.invalid\n")
    monkeypatch.setenv("PIP_INDEX_URL", "https://variable.invalid")
    assert load_settings().index_url == "https://variable.invalid"


def test_with_an_index_of_our_own_none_of_pips_sources_count(pip_conf):
    pip_conf("[global]\nextra-index-url = https://a.invalid\nno-index = true\n")
    settings = load_settings(index_url="https://ours.invalid")
    assert (settings.extra_index_urls, settings.no_index) == ((), False)


def test_a_broken_pip_conf_is_named(pip_conf):
    pip_conf("index-url = no section\n")
    with pytest.raises(InputError, match="pip's configuration"):
        load_settings()


@pytest.fixture
def no_home(monkeypatch, tmp_path):
    def no_entry(uid):
        raise KeyError(uid)

    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", no_entry)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def test_with_no_home_the_store_is_in_the_temporary_folder(no_home, tmp_path):
    assert load_settings().cache_dir == tmp_path / f"envbuild-cache-{os.getuid()}"


def test_with_no_home_another_users_folder_is_not_used(no_home, monkeypatch):
    stranger = os.getuid() + 1
    Path(f"envbuild-cache-{stranger}").mkdir()
    monkeypatch.setattr(os, "getuid", lambda: stranger)
    with pytest.raises(HostError, match="another user's"):
        load_settings()
