"""Packages that are built from source: what their builds can reach, and what an editable one leaves in the image."""

import pytest

from tests.rig import packages
from tests.rig.site import SMALL, SMALL_2

DIRECT = ("--builder=direct", "--no-validate")
IN_THE_BUILD = "import os, shutil, socket, subprocess\nif 'SOURCE_DATE_EPOCH' in os.environ:\n    "


def test_an_editable_package_imports_as_it_does_with_pip_and_so_does_the_images_copy(site):
    site.write(
        "setup.py",
        "import setuptools\nsetuptools.setup(name='lab', version='1', py_modules=['foo'], "
        "packages=['demo'], package_dir={'demo': 'src/demo'})",
    )
    for name in ("src/demo/__init__.py", "old/demo/__init__.py", "foo/__init__.py"):
        site.write(name, "word = 'built'\n")
    done = site.build(SMALL + "packages: [-e .]\n")
    assert "foo" in done.check("import:lab")
    for name in ("src/demo/__init__.py", "foo/__init__.py"):
        site.write(name, "word = 'edited'\n")
    site.write("tools/show.py", "import demo, foo; print(demo.word, foo.word)")
    for target, said in (("p.yaml", "edited edited\n"), (done.report["image"], "built built\n")):
        assert site("run", target, "--no-gpu", "--", "python", "tools/show.py").out == said


@pytest.mark.large
def test_a_build_on_the_host_has_condas_programs_and_none_of_the_hosts(site):
    check = "assert subprocess.check_output(['jq', '-n', '1+1']) == b'2\\n'; assert not shutil.which('git')"
    packages.project(site.folder / "lib", "lib", setup_extra=IN_THE_BUILD + check)
    text = SMALL_2 + "compiler: false\npackages: [-e ./lib]\n"
    assert "list the package that has jq under `conda`" in site.build(text, *DIRECT, status=1).text
    site.build(text + "conda: [jq]\n", *DIRECT, name="with-jq")


@pytest.mark.large
@pytest.mark.parametrize(
    ("code", "status", "said"),
    [
        ("socket.create_connection(('127.0.0.1', {port}))", 1, "lib downloads what the lock does not pin"),
        ("subprocess.call(['gcc', '-c', 'speedups.c'])", 2, "lib builds a binary"),
    ],
)
def test_a_build_on_the_host_neither_downloads_nor_compiles(site, hub, code, status, said):
    packages.project(site.folder / "lib", "lib", setup_extra=IN_THE_BUILD + code.format(port=hub.partition(":")[2]))
    assert said in site.build(SMALL + "packages: [./lib]\n", *DIRECT, status=status).text
