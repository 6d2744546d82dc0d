import pytest
import yaml


def written(done):
    return yaml.load(done.out, yaml.BaseLoader)


def test_init_writes_the_newest_profile_that_runs_on_every_target(laptop):
    laptop("init", "--gpu", "V100", "--gpu", "A100", "--driver", "535.104.05", "-o", "p.yaml")
    found = laptop("check", "p.yaml", "--json").report
    assert (found["torch"], found["cuda"], found["findings"]) == ("2.14.1", "12.6", [])
    assert "exists" in laptop("init", "-o", "p.yaml", status=2).err
    assert "no build covers" in laptop("init", "--gpu", "K80", "--gpu", "B200", status=2).err


def test_init_uses_this_hosts_gpus(laptop):
    laptop.tool("nvidia-smi", "echo 'Tesla V100-SXM2-16GB, 470.82.01, 7.0'; echo 'Unheard Of, 470.82.01, 8.6'")
    profile = written(laptop("init"))
    assert profile["targets"] == {"gpus": ["Tesla V100-SXM2-16GB", "8.6"], "driver": "470.82.01"}
    assert profile["cuda"] == "11.8"


def test_list_filters(laptop):
    builds = laptop("list", "--torch", "2.8", "--gpu", "GTX 1080 Ti", "--json").json
    assert [(build["torch"], build["cuda"]) for build in builds] == [("2.8.0", "12.6")]


@pytest.mark.parametrize(
    ("text", "stack"),
    [
        ("torch==1.12.1+cu113\n", ("1.12.1", "11.3", "3.9")),
        ("--extra-index-url https://download.pytorch.org/whl/cu118\ntorch==2.1.0\n", ("2.1.0", "11.8", "3.10")),
        (
            "https://download.pytorch.org/whl/cu111/torch-1.8.0%2Bcu111-cp37-cp37m-linux_x86_64.whl\n",
            ("1.8.0", "11.1", "3.7"),
        ),
        ("torchvision==0.14.1\n", ("1.13.1", "11.7", "3.10")),
        ("torch>=1.9,<1.12\n", ("1.11.0", "11.5", "3.9")),
    ],
)
def test_cuda_is_found_however_a_requirements_file_states_it(laptop, text, stack):
    laptop.write("requirements.txt", text)
    laptop("init", "--from", "requirements.txt", "-o", "p.yaml")
    found = laptop("check", "p.yaml", "--json").report
    assert (found["torch"], found["cuda"], found["python"]) == stack


def test_a_freeze_loses_torchs_own_pins_and_says_what_was_assumed(laptop):
    lines = ["torch==2.4.1", "nvidia-cuda-runtime-cu12==12.1.105", "nvidia-cudnn-cu12==9.1.0.70", "triton==3.0.0"]
    lines.append("nvidia-ml-py==12.5")
    (laptop.folder / "freeze.txt").write_bytes(
        "\r\n".join([*lines, "certifi @ file:///croot/certifi/work", "??"]).encode("utf-16")
    )
    done = laptop("init", "--from", "freeze.txt")
    assert written(done) == {
        "torch": "2.4.1",
        "cuda": "12.1",
        "python": "3.11",
        "packages": ["nvidia-ml-py==12.5", "certifi"],
    }
    assert "assumed: python 3.11" in done.err
    assert "not carried over: freeze.txt:7" in done.err


def test_a_conda_environment(laptop):
    laptop.write(
        "environment.yml",
        """
        dependencies:
          - python=3.10
          - pytorch::pytorch=2.1.0=py3.10_cuda11.8_cudnn8.7.0_0
          - pytorch-cuda=11.8
          - torchvision
          - scipy>=1.10,<2
          - numpy 1.26
          - libpng=1.6.39=h5eee18b_0
          - pip:
              - tiny==1.0
        """,
    )
    done = laptop("init", "--from", "environment.yml")
    packages = ["torchvision", "scipy<2,>=1.10", "numpy==1.26.*", "tiny==1.0"]
    assert written(done) == {"torch": "2.1.0", "cuda": "11.8", "python": "3.10", "packages": packages}
    assert "libpng" in done.err


@pytest.mark.parametrize(
    ("name", "text", "both"),
    [
        ("r.txt", "torch==1.12.1+cu113\ntorchvision==0.13.1+cu116\n", ("11.3", "11.6")),
        ("r.txt", "torch==1.11.0\ntorchvision==0.15.2\n", ("1.11.0", "0.15.2")),
        ("e.yml", "dependencies: [cudatoolkit=11.3, pytorch-cuda=11.7]\n", ("11.3", "11.7")),
    ],
)
def test_a_file_that_contradicts_itself(laptop, name, text, both):
    laptop.write(name, text)
    message = laptop("init", "--from", name, status=2).err
    assert all(side in message for side in both)
