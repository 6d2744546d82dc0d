"""What `init --from` takes from a README, an install guide and shell scripts."""

import json

import pytest

from envbuild import InputError


def block(commands, heading="Installation", lead=""):
    return f"# Lab\n\n## {heading}\n\n{lead}\n\n```sh\n{commands}\n```\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("README.md", block("pip install one two==2")),
        ("README.md", block("$ python3 -m pip install -U one \\\n  two==2  # it takes a while")),
        ("README.md", block("(lab) $ pip install one > log 2>&1 && sudo pip3 install 'two==2' (takes a while)")),
        ("README.md", block("pip install one two==2").replace("\n", "\r\n").encode("utf-16")),
        ("README.md", block("pip install one\u00a0two==2", lead="Caf\u00e9").encode("utf-8-sig")),
        ("README.md", block("pip install one two==2", lead="Caf\u00e9").encode("latin-1")),
        ("README.md", "1. Do this:\n\n   ```\n   pip install one\n   ```\n2. Then run `pip install two==2`.\n"),
        ("README.md", "Setup\n=====\n\n    pip install one two==2\n"),
        ("README.md", "> ```bash\n> pip install one two==2\n> ```\n"),
        ("README.md", "<details><summary>Linux</summary>\n<pre>\npip install one two==2\n</pre>\n</details>\n"),
        ("readme.txt", "First get the packages:\npip install one two==2\n"),
        ("README.rst", "Lab\n===\n\nInstall\n-------\n\n.. code-block:: sh\n\n  pip install one two==2\n"),
        ("docs/INSTALL.md", block("pip install one two==2")),
        ("install.sh", "#!/bin/bash\nset -e\npip install one\npip install two==2\n"),
        ("a.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": ["!pip install one two==2\n"]}]})),
    ],
)
def test_an_install_command_is_found_however_it_is_written(repository, name, text):
    assert repository({name: text})["packages"] == ["one", "two==2"]


@pytest.mark.parametrize(
    "text",
    [
        "You can pip install stranger at any time.",
        "pip install works best, as we found.",
        "pip install stranger or use the mirror",
        "```\npip install one \u5373\u53ef stranger\n```",
        "<!-- pip install stranger -->",
        "```dockerfile\npip install stranger\n```",
        "```\n# pip install stranger\n```",
        "```\npip install <package> package_name your-package $NAME\n```",
    ],
)
def test_prose_and_placeholders_install_nothing(repository, text):
    assert repository({"README.md": text, "a.py": ""})["packages"] == []


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (block("pip install side", "Optional extras"), "it seems optional"),
        (block("pip install side", lead="If you want plots:"), "it seems optional"),
        (block("pip install side  # optional"), "it seems optional"),
        (block("if true; then pip install side; fi"), "it has conditions"),
        (block("pip install side", "Windows"), "for other systems"),
        ("<details><summary>macOS</summary>\n\n```\npip install side\n```\n</details>", "for other systems"),
        (block("pip install side", "Evaluation"), "it is in another section"),
        (block("python a.py\npip install side", "Usage"), "it is for a later step"),
    ],
)
def test_what_is_not_of_the_main_installation_is_named_and_left_out(repository, text, reason):
    result = repository({"README.md": block("pip install one") + "\n" + text, "a.py": ""})
    assert result["packages"] == ["one"]
    assert result.says("not carried over", "README.md:", reason)


def test_a_step_that_is_not_understood_is_named(repository):
    result = repository({"README.md": block("conda activate lab\npip install one\nmake -C ops\npip install a or b")})
    left = [note.split(": ")[2].partition(" (")[0] for note in result.notes if note.startswith("not carried")]
    assert left == ["make -C ops", "pip install a or b"]


def test_what_was_left_out_gives_its_version_to_an_import(repository):
    text = block("pip install einops==0.4 wandb", "Optional") + "We used `timm==0.3.2`."
    assert repository({"README.md": text, "train.py": "import einops, timm"})["packages"] == [
        "einops==0.4",
        "timm==0.3.2",
    ]


def test_conda_and_apt_commands_give_versions_and_system_packages(repository):
    commands = """
        conda create -y -n lab python=3.10
        conda install pytorch=1.13 torchvision pytorch-cuda=11.7 -c pytorch -c nvidia
        conda install -c conda-forge ffmpeg pytables
        sudo apt-get install -y espeak-ng python3-dev
    """
    result = repository({"README.md": block(commands)})
    assert (result["torch"], result["cuda"], result["python"]) == ("1.13.1", "11.7", "3.10")
    assert (result["packages"], result["conda"], result["apt"]) == (
        ["torchvision", "tables"],
        ["ffmpeg"],
        ["espeak-ng"],
    )


def test_of_several_ways_to_torch_the_first_for_a_gpu_counts(repository):
    ways = ["2.0.1+cpu", "2.1.0+cu118", "2.4.1+cu121"]
    result = repository({"README.md": block("\n".join(f"pip install torch=={way}" for way in ways))})
    assert (result["torch"], result["cuda"]) == ("2.1.0", "11.8")
    assert result.says("torch==2.4.1+cu121", "taken from elsewhere")


def test_a_cuda_that_no_current_gpu_has_is_not_followed(repository):
    result = repository({"README.md": block("conda install pytorch==1.8.0 cudatoolkit=10.2 -c pytorch")})
    assert (result["torch"], result["cuda"]) == ("1.8.0", "11.1")


def test_the_files_win_over_the_readme(repository):
    commands = "pip install torch==1.12.1 one==1 two\npip install -r requirements.txt"
    result = repository({"README.md": block(commands), "requirements.txt": "torch==2.4.1\none==2"})
    assert (result["torch"], result["packages"]) == ("2.4.1", ["one==2", "two"])
    assert result.says("one==1", "requirements.txt:2")


def test_a_file_that_only_the_readme_names_is_read(repository):
    files = {"README.md": block("cd lab\ncd env\npip install -r list.txt"), "env/list.txt": "torch==2.4.1\none"}
    assert repository(files)["packages"] == ["one"]


def test_the_own_package_comes_from_the_checkout_with_the_readmes_extras(repository):
    project = '[project]\nname = "lab"\ndependencies = ["one"]\n[project.optional-dependencies]\ntrain = []\ndev = []\n'
    files = {"pyproject.toml": project, "setup.py": "setup()"}
    result = repository({"README.md": block("pip install lab\npip install -e '.[train,dev]'"), **files})
    assert (result["project"], result["packages"]) == ({"path": ".", "extras": ["train"]}, [])


def test_a_clone_that_is_installed_and_imported_becomes_a_git_url(repository):
    commands = """
        git clone https://hub.invalid/us/lab.git
        cd lab
        git clone https://hub.invalid/them/helpers.git && cd helpers && git checkout v1 && pip install -e . && cd ..
        git clone https://hub.invalid/them/unused.git && cd unused && python setup.py install
    """
    result = repository({"README.md": block(commands), "train.py": "import helpers"})
    assert result["packages"] == ["git+https://hub.invalid/them/helpers.git@v1"]
    assert result.says("python setup.py install", "only if it is imported")


def test_a_local_extension_is_compiled_only_if_the_code_needs_it(repository):
    files = {
        "README.md": block("cd ops\npython setup.py install"),
        "ops/setup.py": "import torch\nsetup(ext_modules=[CUDAExtension('fast_ops', [])])",
    }
    assert repository({**files, "train.py": "try: import fast_ops\nexcept ImportError: pass"})["extensions"] == []
    assert repository({**files, "train.py": "import fast_ops"})["extensions"] == ["-e ./ops"]


def test_a_mirror_near_the_author_is_not_taken_over(repository):
    result = repository({"README.md": block("pip install one -i https://mirror.invalid/simple")})
    assert (result["packages"], result["extra_indexes"]) == (["one"], [])
    assert result.says("mirror.invalid")


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("python -u tools/fit.py --config other.py", "./tools/fit.py"),
        ("CUDA_VISIBLE_DEVICES=0 nohup python3 tools/fit.py > log &", "./tools/fit.py"),
        ("python fit.py", "./tools/fit.py"),
        ("cd tools && ./fit.py --fast", "./tools/fit.py"),
        ("torchrun --nproc_per_node 8 tools/fit.py", "./tools/fit.py"),
        ("python -m torch.distributed.launch --nproc_per_node=<N> \\\n tools/fit.py", "./tools/fit.py"),
        ("accelerate launch --config_file a.yaml tools/fit.py", "./tools/fit.py"),
        ("mpiexec -n N python tools/fit.py", "./tools/fit.py"),
        ("python -m tools.fit", "-m tools.fit"),
        ("torchrun -m tools.fit", "-m tools.fit"),
        ("bash tools/go.sh 8", "./tools/fit.py"),
        ("python -m pytest tools/fit.py", "./other.py"),
        ("cat tools/fit.py", "./other.py"),
        ("python ../outside.py", "./other.py"),
    ],
)
def test_the_scripts_are_those_that_the_readme_runs(repository, command, script):
    files = {
        "tools/fit.py": "",
        "tools/go.sh": 'bash tools/go.sh\nfor x in 1 2; do\n  $PYTHON "$(dirname "$0")"/fit.py\ndone',
        "other.py": "if __name__ == '__main__': pass",
    }
    assert repository({"README.md": block(command, "Usage"), **files})["scripts"] == [script]


def test_a_linked_document_is_read_if_the_readme_runs_nothing(repository):
    files = {"README.md": "See [this](FIT.md).", "FIT.md": block("python a/fit.py", "Fit"), "a/fit.py": ""}
    assert repository(files)["scripts"] == ["./a/fit.py"]


def test_a_folder_with_no_code_and_no_instructions_is_refused(repository):
    with pytest.raises(InputError, match="has no code"):
        repository({"README.md": "Nothing here."})


def test_a_command_that_is_passed_over_gets_one_note(repository):
    readme = block("pip install -r requirements.txt\npip install -r requirements-docs.txt")
    files = {"requirements.txt": "torch==1.4.0\none==1", "requirements-docs.txt": "torch==2.4.1\none==2\nsphinx"}
    imported = repository({"README.md": readme, "train.py": "import torch", **files})
    assert len([note for note in imported.notes if note.startswith("not carried over")]) == 1
    assert len([note for note in imported.notes if "older than any" in note]) == 1
