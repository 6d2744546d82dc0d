"""The `conda` key, solved by the real solver in a channel of made-up records."""

import json

import pytest

from envbuild import InputError
from envbuild.catalog import load_catalog
from envbuild.common.files import sha256_of_text
from envbuild.resolve.locker import make_lock


class Channel:
    def __init__(self, site):
        self.site = site
        self.records = {}
        self.add("libz", "1")
        self.add("libz", "2")
        self.add("python", "3.11.9", "libz", build="0_cpython")
        site.public.add("uv")
        self.bare = self._make_lock("", None, ())

    def add(self, name, version, *depends, build="0"):
        filename = f"{name}-{version}-{build}.conda"
        record = {"name": name, "version": version, "build": build, "build_number": 0, "depends": depends}
        self.records[filename] = record | {"subdir": "linux-64", "size": 1, "sha256": sha256_of_text(filename)}
        self.site.write("conda/linux-64/repodata.json", json.dumps({"packages.conda": self.records}))
        self.site.write("conda/noarch/repodata.json", "{}")

    def lock(self, entries, previous=None, upgrade=()):
        return self._make_lock(f"conda: [{entries}]\n", previous or self.bare, upgrade)

    def _make_lock(self, text, previous, upgrade):
        profile = self.site.profile(text + "compiler: false\nrdma: false\n")
        sources = self.site.sources(profile)
        return make_lock(profile, load_catalog(), sources, self.site.lock_base, previous, upgrade)


@pytest.fixture
def channel(site):
    return Channel(site)


def versions(packages):
    return {package.name: package.version for package in packages}


def test_python_keeps_its_layer_unless_a_package_needs_other_libraries(channel):
    channel.add("codec", "1")
    channel.add("player", "1", "libz", "codec")
    lock = channel.lock("player")
    assert (lock.interpreter, versions(lock.conda)) == (channel.bare.interpreter, {"codec": "1", "player": "1"})
    channel.add("player", "2", "libz 1")
    lock = channel.lock("player")
    assert (versions(lock.interpreter)["libz"], versions(lock.conda)) == ("1", {"player": "2"})


def test_pins_stay_until_they_are_upgraded(channel):
    channel.add("player", "1")
    first = channel.lock("player")
    channel.add("player", "2")
    channel.add("other", "1")
    assert versions(channel.lock("player, other", first).conda) == {"other": "1", "player": "1"}
    assert versions(channel.lock("player", first, upgrade={"player"}).conda) == {"player": "2"}


@pytest.mark.parametrize(("hidden", "thing"), [("libtorch", "torch"), ("cudnn", "cuDNN"), ("cuda-cudart", "CUDA")])
def test_a_second_copy_is_refused_however_deep_it_lies(channel, hidden, thing):
    channel.add(hidden, "1")
    channel.add("between", "1", hidden)
    channel.add("tool", "1", "between")
    with pytest.raises(InputError, match=rf"p\.yaml:4: `tool` needs conda's {hidden}, a second {thing}"):
        channel.lock("tool")


def test_an_unknown_package_is_the_profiles_fault(channel):
    with pytest.raises(InputError, match=r"p\.yaml:4: conda-forge cannot give absent"):
        channel.lock("absent")
