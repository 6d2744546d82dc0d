"""What `init --from` adds for the code's imports, and which scripts it lists."""

import json
import os

import pytest

from envbuild.project.code import files as code_files
from envbuild.project.code.files import CodeFiles

MAIN = "\nif __name__ == '__main__': pass\n"


def test_each_import_gets_its_distribution(repository):
    code = """
        import os.path, cv2, numpy, torch, yaml
        from PIL import Image
        from google.cloud import storage
        from torch.utils import tensorboard
        import sklearn.metrics, torchvision, clip
    """
    result = repository({"train.py": code})
    assert result["packages"] == [
        *("opencv-python-headless", "pyyaml", "pillow", "google-cloud-storage", "tensorboard", "scikit-learn"),
        *("torchvision", "clip @ git+https://github.com/openai/CLIP.git"),
    ]
    assert result["scripts"] == ["./train.py"]
    assert result.says("added pillow", "train.py:3")


@pytest.mark.parametrize(
    ("declared", "module"),
    [
        ("opencv-contrib-python", "cv2"),
        ("faiss-gpu-cu12", "faiss"),
        ("Lab_Tools==1", "lab_tools"),
        ("python-labtools", "labtools"),
        ("taming-transformers", "taming.models"),
        ("git+https://hub.invalid/them/peft.git@v1", "peft"),
    ],
)
def test_what_is_declared_is_not_added_again(repository, declared, module):
    result = repository({"requirements.txt": declared, "train.py": f"import {module}"})
    assert (len(result["packages"]), result["scripts"]) == (1, ["./train.py"])


@pytest.mark.parametrize(
    "code",
    [
        "try:\n  import wandb\nexcept ImportError:\n  wandb = None",
        "try:\n  import wandb\nexcept:\n  pass",
        "with contextlib.suppress(ImportError):\n  import wandb",
        "if typing.TYPE_CHECKING:\n  import wandb",
        "if args.log:\n  import wandb",
        "def log():\n  import wandb",
        "class A:\n  def log(self):\n    import wandb",
        "def main():\n  if quiet:\n    return\n  import wandb",
        "try:\n  import json\nexcept ImportError:\n  import wandb\nif x:\n  import wandb",
    ],
)
def test_an_optional_import_is_named_and_not_added(repository, code):
    result = repository({"train.py": code})
    assert (result["packages"], result["scripts"]) == ([], ["./train.py"])
    assert result.says("not added", "wandb")


@pytest.mark.parametrize(
    "code",
    [
        "if __name__ == '__main__':\n  import wandb",
        "def log():\n  import wandb\ndef go():\n  log()\ngo()",
        "try:\n  import wandb\nexcept ImportError:\n  raise SystemExit('install it')",
        "try:\n  import wandb\nexcept KeyError:\n  pass",
        "try:\n  import better_logger\nexcept ImportError:\n  import wandb",
        "import wandb\ntype Pair[T] = tuple[T, T]\nx = t'a newer Python'",
        b"# coding: latin-1\n# caf\xe9\nimport wandb",
        b"\xef\xbb\xbfimport wandb\r\n",
    ],
)
def test_a_sure_import_is_added(repository, code):
    result = repository({"train.py": code})
    assert (result["packages"], result["scripts"]) == (["wandb"], ["./train.py"])


@pytest.mark.parametrize(
    "files",
    [
        {"train.py": "import datasets", "datasets.py": "import einops"},
        {"train.py": "from datasets import coco", "datasets/coco.py": "import einops"},
        {"train.py": "import a.b", "a/__init__.py": "", "a/b.py": "from . import c", "a/c.py": "import einops"},
        {"train.py": "import sys\nsys.path.append('core')\nimport datasets", "core/datasets.py": "import einops"},
        {
            "train.py": "import paths\nimport datasets",
            "paths.py": "LIB = os.path.join(os.path.dirname(__file__), 'lib')\nsys.path.insert(0, LIB)",
            "lib/datasets/__init__.py": "import einops",
        },
        {
            "train.py": "import paths\nimport datasets",
            "paths.py": "def add(path):\n  sys.path.insert(0, path)\nadd(join(dirname(__file__), 'lib'))",
            "lib/datasets/__init__.py": "import einops",
        },
        {"train.py": "from a import *", "a/__init__.py": "__all__ = [name for name in x]", "a/b.py": "import einops"},
        {"train.py": "import a", "a/__init__.py": "for x in y:\n  import_module(x)", "a/b.py": "import einops"},
    ],
)
def test_own_modules_are_followed_and_never_installed(repository, files):
    result = repository(files)
    assert (result["packages"], result["scripts"], result["env"]) == (["einops"], ["./train.py"], [])


def test_a_folder_of_results_or_a_far_namesake_is_not_the_module(repository):
    files = {"train.py": "import wandb, datasets", "wandb/run/code.py": "", "loggers/datasets.py": ""}
    assert repository(files)["packages"] == ["wandb", "datasets"]


def test_code_that_no_script_reaches_adds_nothing(repository):
    files = {"train.py": "", "unused.py": "import jax", "tests/test_a.py": "import pytest" + MAIN}
    assert repository({**files, "demo/app.py": "import gradio" + MAIN})["packages"] == []


def test_a_script_that_imports_from_the_top_gets_that_on_its_path(repository):
    files = {"tools/fit.py": "from lab import net" + MAIN, "lab/__init__.py": "", "lab/net.py": "import einops"}
    result = repository(files)
    assert (result["scripts"], result["env"]) == (["./tools/fit.py"], {"PYTHONPATH": "."})
    assert repository({"setup.py": "setup()", "README.md": "`python tools/fit.py`"})["env"] == []


def test_a_package_with_no_script_gets_what_it_imports(repository):
    files = {"setup.py": "setup()", "lab/__init__.py": "from .net import Net", "lab/net.py": "import einops"}
    result = repository(files)
    assert (result["packages"], result["scripts"]) == (["-e .", "einops"], [])


def test_notebooks_count_where_there_is_nothing_else(repository):
    cells = [{"cell_type": "code", "source": ["%matplotlib inline\n", "import einops"]}, {"cell_type": "markdown"}]
    files = {"a.ipynb": json.dumps({"cells": cells}), "damaged.ipynb": "{"}
    assert repository(files)["packages"] == ["einops"]


def test_an_unknown_module_is_never_guessed(repository):
    result = repository({"train.py": "import einops\nimport labtools"})
    assert (result["packages"], result["scripts"]) == (["einops"], [])
    assert result.says("warning: train.py cannot run", "train.py:2 imports labtools", "`packages: [NAME]`")


def test_the_user_is_asked_once_for_each_unknown_module(repository):
    answers, questions = ["no such name!", "our-tools>=2", ""], []

    def ask(question):
        questions.append(question)
        return answers.pop(0)

    result = repository({"train.py": "import labtools.io, labtools", "main.py": "import labtools, other"}, ask=ask)
    assert (result["packages"], result["scripts"]) == (["our-tools>=2"], ["./train.py"])
    assert ["labtools" in question for question in questions] == [True, True, False]


def test_a_side_script_gets_no_second_framework(repository):
    result = repository({"train.py": "import einops", "score.py": "import scipy, tensorflow" + MAIN})
    assert (result["packages"], result["scripts"]) == (["einops"], ["./train.py"])
    assert result.says("score.py cannot run", "`packages: [tensorflow]`")


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"train.py": "import old", "old.py": "print 'hello'"}, "old.py is written for Python 2"),
        ({"train.py": "import os".encode("utf-16")}, "not in an encoding that Python reads"),
        ({"train.py": "import ops.core", "ops/__init__.py": "", "ops/core.pyx": ""}, "must be built first"),
        ({"train.py": "import timm", ".gitmodules": "[submodule]\n path = timm"}, "git submodule update"),
        ({"train.py": "import imp", "environment.yml": "dependencies: [python=3.12]"}, "only Python <3.12"),
    ],
)
def test_a_script_that_cannot_run_is_not_listed(repository, files, reason):
    result = repository(files)
    assert (result["packages"], result["scripts"]) == ([], [])
    assert result.says("warning: train.py cannot run", reason)


def test_python_is_one_that_has_the_standard_modules(repository):
    assert repository({"train.py": "import distutils.version, tomllib"})["python"] == "3.11"


def test_a_named_file_brings_the_code_only_in_a_checkout(repository, tmp_path):
    files = {"list.txt": "one", "train.py": "import einops"}
    assert repository(files, "list.txt")["packages"] == ["one"]
    (tmp_path / ".git").mkdir()
    assert repository(files, "list.txt")["packages"] == ["one", "einops"]


def test_nothing_of_the_repository_is_run(repository, tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    files = dict.fromkeys(("train.py", "lab/__init__.py", "sitecustomize.py"), trap)
    files |= {
        "setup.py": trap + "setup(install_requires=compute())",
        "install.sh": "touch ran\npip install $(touch ran)",
    }
    assert repository(files)["scripts"] == ["./train.py"]
    assert not (tmp_path / "ran").exists()


def test_loops_of_links_and_pipes_do_no_harm(repository, tmp_path):
    (tmp_path / "lab").symlink_to(".")
    (tmp_path / "knot.py").symlink_to("knot.py")
    os.mkfifo(tmp_path / "pipe.py")
    os.mkfifo(tmp_path / "README.md")
    result = repository({"train.py": "import lab.lab.net", "net.py": "import lab.net, einops"})
    assert result["packages"] == ["einops"]


def test_data_is_not_walked_through(write, tmp_path, monkeypatch):
    monkeypatch.setattr(code_files, "_ENTRIES_WITHOUT_CODE", 5)
    for number in range(10):
        write(f"data/{number}/a.py")
        write(f"lab/{number}/a.txt")
    wanted = [write("lab/__init__.py"), write("src/one/two/a.py")]
    write("env/pyvenv.cfg"), write("env/lib/a.py"), write("a/b/c/d/e/deep.py")
    assert CodeFiles(tmp_path).paths == wanted
