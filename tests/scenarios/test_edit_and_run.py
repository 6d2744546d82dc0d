"""Living in an image: editable packages, and the ports, folders and flags of `run`."""

import pytest
import requests

from scripts.private_engine import free_port, wait_until
from tests.rig import packages
from tests.rig.site import SMALL, SMALL_2

# The shape of many research projects: a compiled module inside the package, and a version.py that holds a commit.
SETUP = """
import os, subprocess
from setuptools import Extension, setup

commit = "0000000"
if os.path.exists(".git"):
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"]).decode()[:7]
with open("detector/version.py", "w") as file:
    file.write(f"version = '0.6.0+{commit}'")
setup(
    name="detector",
    version=f"0.6.0+{commit}",
    packages=["detector", "detector.ops"],
    ext_modules=[Extension("detector.ops.boxes", ["detector/ops/src/boxes.c"])],
)
"""
BOXES = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "boxes", NULL, -1};
PyMODINIT_FUNC PyInit_boxes(void) {
    PyObject *boxes = PyModule_Create(&module);
    PyModule_AddIntConstant(boxes, "corners", 8);
    return boxes;
}
"""
SHOW = "import detector as d; print(d.word, d.boxes.corners, d.version)"


@pytest.mark.large
def test_a_compiled_project_with_a_version_from_git_is_edited_and_run_in_its_own_folder(site):
    site.write("setup.py", SETUP)
    site.write("detector/ops/__init__.py", "")
    site.write("detector/ops/src/boxes.c", BOXES)
    first_lines = "from .version import version\nfrom .ops import boxes\n"
    site.write("detector/__init__.py", first_lines + "word = 'built'\n")
    commit = packages.commit_all(site.folder)[:7]
    image = site.build(SMALL_2 + "packages: [-e .]\n", "--no-validate").report["image"]
    assert site.python("p.yaml", SHOW) == f"built 8 0.6.0+{commit}"

    site("run", "p.yaml", "--no-gpu", "--", "sh", "-c", "mkdir results; date | tee results/model.pt >log.txt")
    packages.git(site.folder, "commit", "--allow-empty", "--message=later")
    assert "the image is up to date" in site("build", "p.yaml", "--no-gpu", "--no-validate").err

    site.write("detector/__init__.py", first_lines + "word = 'edited'\n")
    site.write("tools/show.py", SHOW)
    assert site("run", "p.yaml", "--no-gpu", "--", "python", "tools/show.py").out == f"edited 8 0.6.0+{commit}\n"
    # By its name, the image holds a plain copy. A checkout in the current folder still finds the compiled module.
    assert site("run", image, "--no-gpu", "--", "python", "tools/show.py").out == f"built 8 0.6.0+{commit}\n"
    assert site.python(image, SHOW) == f"edited 8 0.6.0+{commit}"
    assert not list(site.folder.rglob("*.so"))

    site.write("detector/ops/src/boxes.c", BOXES.replace("8)", "4)"))
    assert "has changed since" in site("run", "p.yaml", "--no-gpu", "--", "true", status=2).err


def test_an_editable_package_outside_the_current_folder(site):
    library = site.folder.parent / "library"
    site.write("../library/src/shapes/__init__.py", "sides = 3\n")
    site.write("../library/setup.cfg", "[metadata]\nname = shapes\nversion = 1\n")
    site.write("../library/setup.py", "import setuptools\nsetuptools.setup()\n")
    site.build(SMALL + "packages: [-e ../library]\n", "--no-validate")
    (library / "src/shapes/__init__.py").write_text("sides = 4\n")
    assert site.python("p.yaml", "import shapes; print(shapes.sides)") == "4"


def test_volumes_caches_and_the_engines_flags(site):
    site.build(SMALL, "--no-validate")
    site.write("data/x", "relative")
    script = (
        'cat /data/x; echo " $(hostname) $SAID"; for d in $HF_HOME $TORCH_HOME $TRITON_CACHE_DIR $PIP_CACHE_DIR; do'
    )
    script += " echo run >>$d/count; cat $d/count; done"
    flags = ["--no-gpu", "--volume", "data:/data:ro", "-e", "SAID=a b"]
    first = site("run", "p.yaml", *flags, "--hostname", "lab", "--rm", "-it", "--", "sh", "-c", script)
    assert first.out.splitlines() == ["relative lab a b", *["run"] * 4]
    second = site("run", "p.yaml", *flags, "--", "sh", "-c", script)
    assert second.out.splitlines()[1:] == ["run"] * 8
    assert "unknown flag: --nonsense" in site("run", "p.yaml", "--no-gpu", "--nonsense", "--", "true", status=2).err

    site.write("../hf/token", "hf_mine")
    site.write("../hf/hub/model", "weights")
    site.env |= {"HF_HOME": str(site.folder.parent / "hf"), "HF_TOKEN": ""}
    script = f'cat $HF_HOME/hub/model $HF_HOME/token {site.env["HF_HOME"]}/token; echo " $HF_TOKEN"'
    assert site("run", "p.yaml", "--no-gpu", "--", "sh", "-c", script).out == "weights \n"
    assert site("run", "p.yaml", "--no-gpu", "-e", "HF_TOKEN", "--", "sh", "-c", script).out == "weights hf_mine\n"


@pytest.fixture
def bridge(docker):
    """The tests' engine has no default network."""
    network = docker.create_network("envbuild-test")["Id"]
    yield network
    docker.remove_network(network)


def test_a_published_port_is_reached_on_loopback(site, docker, bridge):
    site.build(SMALL, "--no-validate")
    site.write("index.html", "from the container")
    port = free_port()
    command = ["python", "-m", "http.server", "8888"]
    server = site.start("run", "p.yaml", "--no-gpu", "-p", f"{port}:8888", "--network", bridge, "--", *command)
    try:
        wait_until(lambda: requests.get(f"http://127.0.0.1:{port}", timeout=2).text == "from the container", "it")
        assert [entry["IP"] for entry in docker.containers()[0]["Ports"]] == ["127.0.0.1"]
    finally:
        server.terminate()
        server.communicate()
