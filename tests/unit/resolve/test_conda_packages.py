"""The `conda` key, solved by the real solver in a channel of made-up records."""

import json
from dataclasses import replace

import pytest

from envbuild import InputError
from envbuild.common.files import sha256_of_text
from envbuild.common.platform import LINUX_AMD64
from envbuild.lock.inputs import lock_inputs
from envbuild.resolve.conda.interpreter import lock_conda
from envbuild.resolve.conda.packages import with_conda_packages
from tests.unit.lock.samples import GOLDEN


class Channel:
    def __init__(self, site):
        self.site = site
        self.records = {}
        self.add("libz", "1")
        self.add("libz", "2")
        self.add("python", "3.11.9", "libz", build="0_cpython")
        interpreter = lock_conda(
            "3.11", LINUX_AMD64, "2.35", site.sources(site.profile()), with_compiler=False
        ).interpreter
        self.bare = replace(GOLDEN, interpreter=interpreter)

    def add(self, name, version, *depends, build="0"):
        filename = f"{name}-{version}-{build}.conda"
        record = {"name": name, "version": version, "build": build, "build_number": 0, "depends": depends}
        self.records[filename] = record | {"subdir": "linux-64", "size": 1, "sha256": sha256_of_text(filename)}
        self.site.write("conda/linux-64/repodata.json", json.dumps({"packages.conda": self.records}))
        self.site.write("conda/noarch/repodata.json", "{}")

    def lock(self, entries, previous=None, upgrade=()):
        profile = self.site.profile(f"conda: [{entries}]")
        lock = replace(self.bare, inputs=lock_inputs(profile))
        return with_conda_packages(lock, profile, self.site.sources(profile), previous, upgrade)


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
