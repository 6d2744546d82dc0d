"""What a lock learns from a project's build backend."""

import warnings

import pytest

from envbuild import EnvbuildError, InputError
from tests.rig import packages
from tests.unit.resolve.test_freshness import changes

OWN_BACKEND = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def tools_of(lock):
    (build,) = lock.builds
    return [tool.name for tool in build.build_requires]


def with_backend(site, code):
    site.write("lib/backend.py", code)
    return site.project("lib", "lib", more=OWN_BACKEND)


def test_setup_requires_are_locked_and_are_there_when_the_metadata_is_read(site):
    site.add_real_tools()
    site.public.add("versioner", "3.1")
    site.write(
        "lib/setup.py",
        """
        from setuptools import setup
        try:
            from versioner import __version__ as version
        except ImportError:
            version = "0"
        setup(name="lib", version=version, py_modules=[], setup_requires=["versioner"])
        """,
    )
    lock = site.lock("packages: [./lib]\n")
    assert (lock.builds[0].package.version, tools_of(lock)) == ("3.1", ["setuptools", "versioner", "wheel"])


def test_a_backend_is_asked_although_the_metadata_is_static_and_finds_no_program_of_the_host(site):
    site.public.add("gzip")
    site.public.add("editor")
    code = """
        import shutil
        def get_requires_for_build_wheel(settings):
            return [] if shutil.which("gzip") else ["gzip"]
        def get_requires_for_build_editable(settings):
            return ["editor"]
        """
    with_backend(site, code)
    assert tools_of(site.lock("packages: [./lib]\n")) == ["editor", "gzip", "wheel"]


def test_the_backend_of_a_release_with_no_wheel_is_asked(site):
    source = with_backend(site, "def get_requires_for_build_wheel(settings): return ['ninja']")
    (site.public.folder / "lib").mkdir()
    packages.sdist(site.public.folder / "lib", source, "lib")
    site.public.list_files("lib")
    assert tools_of(site.lock("packages: [lib]\n")) == ["ninja", "wheel"]


def test_config_settings_reach_the_backend_and_the_lock(site):
    with_backend(site, "def get_requires_for_build_wheel(settings): return settings['tool']")
    lock = site.lock("packages: ['./lib -C tool=ninja -C tool=psutil']\n")
    assert tools_of(lock) == ["ninja", "psutil", "wheel"]
    assert lock.builds[0].config_settings == ("tool=ninja", "tool=psutil")


def test_a_backend_that_only_works_in_the_image_gets_its_declared_tools(site):
    with_backend(site, "def get_requires_for_build_wheel(settings): raise SystemExit('no pg_config')")
    assert tools_of(site.lock("packages: [./lib]\n")) == ["wheel"]
    assert "no pg_config" in site.told.warnings[0]


@pytest.mark.parametrize("source", ["src/lib.rs", "solver.f90", "kernel.C"])
def test_sources_in_any_compiled_language_need_a_compiler(site, source):
    text = "packages: [./lib]\ncompiler: false\n"
    site.project("lib", "lib")
    before = site.lock(text)
    site.write(f"lib/{source}")
    assert changes(site, before, text) == ["./lib has code to compile, and the lock gives it no compiler"]
    assert site.lock(text, before).builds[0].compiles


def test_each_build_keeps_its_own_tools(site):
    site.public.add("setuptools", "2.0")
    site.project("new", "new")
    site.project("old", "old", more='[build-system]\nrequires = ["setuptools<2"]\n')
    text = "packages: [./new, ./old]\n"
    first = site.lock(text)
    assert [build.build_requires[0].version for build in first.builds] == ["2.0", "1.0"]
    assert site.lock(text, first) == first


def test_a_backend_with_no_hook_for_metadata_builds_a_wheel(site):
    wheel = packages.wheel(site.root / "built", "lib", "2.5", ["ninja"])
    code = f"""
        import os, shutil, warnings
        def build_wheel(folder, settings=None, metadata=None):
            warnings.warn("for the author")
            return os.path.basename(shutil.copy({str(wheel)!r}, folder))
        """
    site.write("lib/backend.py", code)
    site.write("lib/pyproject.toml", OWN_BACKEND)
    with warnings.catch_warnings(record=True) as shown:
        (build,) = site.lock("packages: [./lib]\n").builds
    assert (build.package.version, build.package.requires) == ("2.5", ("ninja",))
    assert "for the author" not in [str(warning.message) for warning in shown]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import helper", "(?s)cannot ask what building ./lib requires.*No module named 'helper'.*`build_packages`"),
        ("import torch", "`extensions`"),
        ("raise SystemExit(0)", "gave no answer"),
    ],
)
def test_a_backend_that_cannot_start_is_explained(site, code, message):
    site.write("lib/backend.py", code)
    site.write("lib/pyproject.toml", OWN_BACKEND)
    with pytest.raises(EnvbuildError, match=message):
        site.lock("packages: [./lib]\n")


def test_a_build_system_of_the_wrong_kind_is_refused(site):
    site.project("lib", "lib", more='[build-system]\nrequires = "setuptools"\n')
    with pytest.raises(InputError, match=r"`build-system\.requires` is not a list"):
        site.lock("packages: [./lib]\n")
