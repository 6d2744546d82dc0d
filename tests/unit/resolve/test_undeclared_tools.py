"""An old setup.py gets what it imports without declaring it."""

import pytest

from envbuild.project.project import Project
from envbuild.resolve.source.undeclared_tools import undeclared_tools
from tests.rig import packages


@pytest.mark.parametrize(
    ("files", "tools"),
    [
        ({"setup.py": "import numpy, os\nfrom Cython.Build import cythonize"}, ["numpy", "cython"]),
        ({"setup.py": "class Build:\n  def run(self):\n    import numpy, twine"}, ["numpy"]),
        ({"setup.py": "from lab import version", "lab/__init__.py": "import yaml"}, ["pyyaml"]),
        ({"setup.py": "Extension('a', ['a.pyx'])", "a.pyx": ""}, ["cython"]),
        ({"setup.py": "Extension('a', ['a.c'])", "a.pyx": "", "a.c": ""}, []),
        ({"setup.py": "try: import pypandoc\nexcept ImportError: pass\nimport torch, some_stranger, clip"}, []),
    ],
)
def test_the_tools_are_the_well_known_ones_that_it_cannot_do_without(write, tmp_path, files, tools):
    for name, text in files.items():
        write(name, text)
    assert undeclared_tools(Project(tmp_path), list(files)) == tools


def test_a_repository_is_built_with_the_numpy_of_the_image(site):
    site.add_real_tools()
    site.public.add("numpy", "2.0")
    source = packages.project(site.root / "old", "old", setup_extra="import numpy")
    packages.commit_all(source)
    (build,) = site.lock(f"packages: ['git+{source.as_uri()}', numpy<2]").builds
    assert {tool.name: tool.version for tool in build.build_requires}["numpy"] == "1.0"


def test_a_source_release_that_uv_reads_gets_them_too(site):
    site.add_real_tools()
    site.public.add("cython", files={"Cython/__init__.py": ""})
    (site.public.folder / "old").mkdir()
    packages.sdist(
        site.public.folder / "old", packages.project(site.root / "old", "old", setup_extra="import Cython"), "old"
    )
    site.public.list_files("old")
    (build,) = site.lock("packages: [old]").builds
    assert "cython" in [tool.name for tool in build.build_requires]
