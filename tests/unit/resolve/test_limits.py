"""What the lock prevents: a numpy or a setuptools that is too new, and builds that lack their tools."""

import pytest

from tests.rig import packages
from tests.rig.binaries import NUMPY_1, NUMPY_2, binary

NATIVE = "cp311-cp311-manylinux_2_17_x86_64"


@pytest.fixture
def site(dated_site):
    dated_site.public.add("numpy", "2.1")
    dated_site.public.add("setuptools", "82.0")
    return dated_site


@pytest.mark.parametrize(("texts", "numpy"), [(NUMPY_1, "1.0"), (NUMPY_2, "2.1"), ([], "2.1")])
def test_a_wheel_that_was_built_for_numpy_1_gets_it(site, texts, numpy):
    site.public.add("learn", files={"learn/core.so": binary(texts=texts)}, tag=NATIVE)
    assert site.locked("packages: [learn]")["numpy"][0] == numpy


def test_where_numpy_1_does_not_fit_the_lock_says_what_to_pin(site):
    site.public.add("learn", files={"learn/core.so": binary(texts=NUMPY_1)}, tag=NATIVE)
    assert site.locked("packages: [learn, numpy>=2]")["numpy"][0] == "2.1"
    (warning,) = site.told.warnings
    assert "learn 1.0 was built for numpy 1" in warning
    assert "pin a newer learn" in warning


@pytest.mark.parametrize(
    ("files", "setuptools"),
    [
        ({"old/__init__.py": "import pkg_resources"}, "1.0"),
        ({"old/__init__.py": "try:\n    import pkg_resources\nexcept ImportError:\n    pass"}, "82.0"),
        ({"old/__init__.py": "", "old/tests/test_it.py": "import pkg_resources"}, "82.0"),
    ],
)
def test_a_wheel_that_imports_pkg_resources_gets_a_setuptools_that_has_it(site, files, setuptools):
    site.public.add("old", files=files)
    assert site.locked("packages: [old]")["setuptools"][0] == setuptools


def test_build_packages_reach_the_locks_own_builds_and_torch_is_not_downloaded_for_them(site, server, tmp_path):
    backend = """
def get_requires_for_build_wheel(config_settings=None):
    return ["torch"]
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    import os, helper
    os.mkdir(f"{folder}/source-1.0.dist-info")
    with open(f"{folder}/source-1.0.dist-info/METADATA", "w") as metadata:
        metadata.write("Metadata-Version: 2.1\\nName: source\\nVersion: 1.0\\n")
    return "source-1.0.dist-info"
"""
    site.write("source/backend.py", backend)
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    packages.sdist(tmp_path, site.write("source/pyproject.toml", system).parent, "source")
    site.public.list_file("source", tmp_path / "source-1.0.tar.gz", "2020-01-01")
    site.public.add("helper")
    (build,) = site.lock("packages: [source]\nbuild_packages: [helper]").builds
    assert "helper" in {tool.name for tool in build.build_requires}
    assert not [path for _, path, _ in server.requests if path.startswith("/files/torch")]
