import pytest
import yaml

from envbuild import InputError, check, load_profiles
from envbuild.catalog import load_catalog
from envbuild.common.platform import LINUX_AMD64
from envbuild.importing.importer import import_profile
from envbuild.plan.compatibility import current_gpus_of
from envbuild.profile.model import Profile
from envbuild.profile.writer import dump_profile


@pytest.fixture
def imported(write):
    def imported(text, name="r.txt", python=""):
        path = write(name, text)
        return import_profile(path, Profile(path, "p", torch="", cuda="", python=python), load_catalog())

    return imported


@pytest.mark.parametrize(
    ("name", "text", "torch", "cuda"),
    [
        ("r.txt", "torch==1.12.1+cu113", "1.12.1", "11.3"),
        ("r.txt", "torch==2.1\n-i https://download.pytorch.org/whl/cu118", "2.1.0", "11.8"),
        ("r.txt", "torch==2.1.*\nnvidia-cuda-runtime-cu11==11.8.89", "2.1.2", "11.8"),
        ("r.txt", "torchvision==0.14.1", "1.13.1", "11.7"),
        ("r.txt", "torch==2.4.1+cpu\ntorch==2.0.0; sys_platform == 'darwin'", "2.4.1", "12.1"),
        ("e.yml", "dependencies: [pytorch=2.1.0=py3.10_cuda11.8_cudnn8.7.0_0]", "2.1.0", "11.8"),
        ("e.yml", "dependencies: [pytorch 1.12.1, cudatoolkit=11.3.1]", "1.12.1", "11.3"),
    ],
)
def test_the_build_is_found_however_the_file_states_it(imported, name, text, torch, cuda):
    profile, _ = imported(text, name)
    assert (profile.torch, profile.cuda) == (torch, cuda)


def test_what_the_build_decides_is_no_longer_pinned(imported):
    profile, _ = imported("torch==2.4.1\ntorchvision==0.19.1\ntriton==3.0.0\nnvidia-ml-py==12.5")
    assert [package.pep508 for package in profile.packages] == ["torchvision", "nvidia-ml-py==12.5"]


def test_conda_packages_get_pips_names_and_specifiers(imported):
    profile, _ = imported("dependencies: [pytorch=2.4.1, pytables=3.9, libpng, {pip: [tiny==1]}]", "e.yml")
    assert [package.pep508 for package in profile.packages] == ["tables==3.9.*", "tiny==1"]


def test_a_package_that_is_compiled_against_torch_becomes_an_extension(imported):
    profile, _ = imported("torch==2.4.1\nflash-attn")
    assert [extension.name for extension in profile.extensions] == ["flash-attn"]


def test_a_line_that_cannot_be_read_gets_a_note(imported):
    _, notes = imported("torch==2.4.1\n??")
    assert "not carried over: r.txt:2: ??" in notes


def test_a_contradiction_names_both_lines(imported):
    with pytest.raises(InputError, match=r"r\.txt:1 .* means cuda 11\.3, but r\.txt:2 .* means cuda 11\.6"):
        imported("torch==1.12.1+cu113\ntorchvision==0.13.1+cu116")


def test_a_flags_value_is_not_blamed_on_the_line_that_it_overrides(imported):
    with pytest.raises(InputError, match=r"python 3\.13 \(a flag\)"):
        imported("dependencies: [python=3.10, pytorch=2.1.0]", "e.yml", python="3.13")


def written(profile):
    return yaml.load(dump_profile(profile, named=False), yaml.BaseLoader)


def test_an_extra_index_that_lacks_the_build_gives_way_to_pypi(imported):
    profile, notes = imported("--extra-index-url https://download.pytorch.org/whl/cu121\ntorch==2.8.0")
    assert (profile.torch, profile.cuda) == ("2.8.0", "12.8")
    assert any("means cuda 12.1, and no such build fits torch 2.8.0" in note for note in notes)


@pytest.mark.parametrize(
    ("text", "torch", "cuda"),
    [
        ("--index-url https://download.pytorch.org/whl/cu129\ntorch==2.12.0", "2.12.0", "12.9"),
        ("torch==2.9.2\ntorchvision==0.24.2", "2.9.2", "12.8"),
        ("--extra-index-url https://download.pytorch.org/whl/cu126\ntorch==2.9.2", "2.9.2", "12.6"),
        ("--extra-index-url https://download.pytorch.org/whl/cu118\ntorch==2.9.2", "2.9.2", "12.8"),
    ],
)
def test_a_build_that_the_catalog_lacks_is_left_to_the_lock(imported, text, torch, cuda):
    profile, _ = imported(text)
    assert (profile.torch, profile.cuda) == (torch, cuda)
    assert [finding.code for finding in check(profile).findings] == ["unknown-build"]


def test_with_no_word_on_cuda_every_release_gets_a_build_for_all_the_current_gpus_that_it_can_serve(imported):
    builds = load_catalog().builds_for(LINUX_AMD64)
    for torch in dict.fromkeys(build.torch for build in builds):
        chosen = check(imported(f"torch=={torch}")[0]).plan.build
        possible = {gpu for build in builds if build.torch == torch for gpu in current_gpus_of(build)}
        assert set(current_gpus_of(chosen)) == possible >= {"A100"}


@pytest.mark.parametrize(
    ("name", "text", "cuda", "reason"),
    [
        ("r.txt", "torch==1.11.0", "11.5", "for CUDA 10.2, cannot run on A100, RTX 4090;"),
        ("r.txt", "torchvision==0.13.1", "11.6", "for CUDA 10.2, cannot run on A100"),
        ("e.yml", "dependencies: [pytorch=2.0.1]", "11.8", "for CUDA 11.7, cannot run on H100;"),
        ("pyproject.toml", '[project]\nname="a"\nversion="1"\ndependencies=["torch==2.7.1"]', "12.8", "B200, RTX 5090"),
        ("r.txt", "torch==2.4.1", "12.1", "as PyPI's wheel has"),
    ],
)
def test_the_cuda_that_is_assumed_comes_with_its_reason(imported, name, text, cuda, reason):
    profile, notes = imported(text, name)
    assert profile.cuda == cuda
    assert any(note.startswith(f"assumed: cuda {cuda}") and reason in note for note in notes)


@pytest.mark.parametrize(
    ("torch", "wishes", "cuda"),
    [
        ("2.7.1", {"gpus": ("V100",)}, "12.6"),
        ("2.7.1", {"gpus": ("H100",)}, "12.6"),
        ("2.9.1", {"gpus": ("B300",)}, "13.0"),
        ("1.11.0", {"driver": "440.33"}, "10.2"),
    ],
)
def test_targets_decide_whether_pypis_build_is_good_enough(write, torch, wishes, cuda):
    path = write("r.txt", f"torch=={torch}")
    profile, _ = import_profile(path, Profile(path, "p", "", "", "", **wishes), load_catalog())
    assert profile.cuda == cuda


def test_a_companion_that_is_one_patch_release_off_is_corrected(imported):
    profile, notes = imported("torch==2.0.0\ntorchvision==0.15.0")
    assert (profile.torch, written(profile)["packages"]) == ("2.0.0", ["torchvision"])
    assert any("torchvision 0.15.1, which goes with torch 2.0.0" in note for note in notes)


@pytest.mark.parametrize("entry", ["cudatoolkit-dev=11.6", "nvidia/label/cuda-11.6.2::cuda-toolkit", "cuda-nvcc=11.6"])
def test_a_conda_toolkit_means_its_cuda_with_nvcc(imported, entry):
    profile, _ = imported(f"dependencies:\n- {entry}\n- pip: [torch==1.13.1]", "e.yml")
    assert (profile.cuda, profile.flavor, profile.packages) == ("11.6", "devel", ())


def test_condas_programs_go_under_conda_and_an_exports_libraries_do_not(imported):
    by_hand, _ = imported("dependencies: [pytorch=2.4.1, ffmpeg>=6, conda-forge::openmpi, libsndfile, mkl]", "e.yml")
    assert by_hand.conda == ("ffmpeg>=6", "openmpi", "libsndfile")
    lines = [
        "_libgcc_mutex=0.1=main",
        "pytorch=2.4.1=py3.11_cuda12.1_0",
        "ffmpeg=4.3=hf484d3e_0",
        "dbus=1.13=hb2f20db_0",
    ]
    lines += ["libpng=1.6=h5eee18b_0", "six=1.16.0=pyhd3eb1b0_1", "tiny=1.0=pypi_0"]
    for name, text in {"e.yml": f"dependencies: [{', '.join(lines)}]", "requirements.txt": "\n".join(lines)}.items():
        exported, _ = imported(text, name)
        assert (exported.conda, written(exported)["packages"]) == (("ffmpeg",), ["six==1.16.0", "tiny==1.0"])


def test_a_local_folder_that_builds_cuda_code_is_an_extension(imported, write):
    write("ops/knn/setup.py", "from torch.utils.cpp_extension import CUDAExtension\nsetup()")
    write("plain/setup.py", "setup(install_requires=['torch==2.1.0'])")
    profile, _ = imported("dependencies: [{pip: [ops/knn, -e ./plain]}]", "e.yml")
    assert (written(profile)["extensions"], written(profile)["packages"]) == (["./ops/knn"], ["-e ./plain"])
    assert profile.torch == "2.1.0"


@pytest.mark.parametrize("folder", ["sub/empty", "sub/absent"])
def test_a_submodule_that_was_not_fetched_is_refused(imported, write, tmp_path, folder):
    (tmp_path / "sub/empty").mkdir(parents=True)
    write(".gitmodules", '[submodule "a"]\n\tpath = sub/absent\n')
    with pytest.raises(InputError, match="git submodule update --init"):
        imported(f"torch\n./{folder}")


UV_PROJECT = """
    [project]
    name = "lab"
    requires-python = ">=3.10,<3.12"
    dependencies = ["torch==2.8.0", "tiny"]
    [project.optional-dependencies]
    cpu = ["torch"]
    cu126 = ["torch"]
    [tool.uv.sources]
    torch = [{index = "cpu", extra = "cpu"}, {index = "cuda", extra = "cu126"}]
    [[tool.uv.index]]
    name = "cpu"
    url = "https://download.pytorch.org/whl/cpu"
    explicit = true
    [[tool.uv.index]]
    name = "cuda"
    url = "https://download.pytorch.org/whl/cu126"
    explicit = true
"""
POETRY_PROJECT = """
    [tool.poetry]
    package-mode = false
    [tool.poetry.dependencies]
    python = "~3.10"
    torch = {version = "~2.1.0", source = "cuda"}
    [[tool.poetry.source]]
    name = "cuda"
    url = "https://download.pytorch.org/whl/cu118"
    priority = "explicit"
"""
POETRY_LOCK = """
    [[package]]
    name = "torch"
    version = "2.1.1+cu118"
    [[package]]
    name = "tiny"
    version = "1.0"
    groups = ["main"]
    [[package]]
    name = "linter"
    version = "1.0"
    groups = ["dev"]
    [metadata]
    lock-version = "2.1"
"""
PYLOCK = """
    lock-version = "1.0"
    created-by = "a test"
    [[packages]]
    name = "torch"
    version = "2.4.1"
    wheels = [{url = "https://files.invalid/torch-2.4.1-cp310-cp310-manylinux1_x86_64.whl"}]
    [[packages]]
    name = "nvidia-cuda-runtime-cu12"
    version = "12.1.105"
    [[packages]]
    name = "colorama"
    version = "0.4"
    marker = "sys_platform == 'win32'"
    [[packages]]
    name = "tiny"
    version = "1.0"
"""
COG = """
    build:
      gpu: true
      cuda: "11.8"
      python_version: 3.10
      system_packages: [libsndfile1]
      python_packages: [torch==2.1.0, tiny==1.0]
      run:
        - curl -o /usr/bin/tool https://tools.invalid/tool && pip install other
    predict: predict.py:Predictor
"""
PIXI = """
    [dependencies]
    python = "3.10.*"
    ffmpeg = ">=6,<7"
    [target.linux-64.dependencies]
    pytorch = {version = "2.1.*", channel = "pytorch"}
    pytorch-cuda = "11.8.*"
    [target.osx-arm64.dependencies]
    only-on-macs = "*"
    [pypi-dependencies]
    tiny = {version = ">=1", extras = ["fast"]}
"""
DOCKERFILE = """
    ARG CUDA=11.8.0
    FROM node:20 AS pages
    RUN pip install only-for-pages
    FROM nvidia/cuda:${CUDA}-runtime-ubuntu22.04 AS base
    ENV TORCH 2.1.0
    RUN apt-get update && python3 -m pip install --upgrade pip
    FROM base
    RUN --mount=type=cache,target=/root/.cache pip3 install --no-cache-dir torch==$TORCH \\
        # a comment
        "tiny>=1" --timeout 60 unknown==$UNSET
    RUN <<EOF
    pip install other
    EOF
    RUN if true; then pip install perhaps; fi
"""
SETUP = """
    import os, setuptools
    os.remove("it must not be run")
    BASE = ["torch==2.0.0"]
    setuptools.setup(name="lab", python_requires="<3.10", install_requires=BASE + ["torchvision==0.15.0"])
"""
CONFIGURATION = "[metadata]\nname = lab\n[options]\ninstall_requires =\n  torch>=1.12,<1.13\n"
ONLY_TOOLS = "[build-system]\nrequires = ['setuptools']\n"


@pytest.mark.parametrize(
    ("files", "versions", "rest"),
    [
        ({"pyproject.toml": UV_PROJECT}, "2.8.0 12.6 3.11", {"project": {"path": ".", "extras": ["cu126"]}}),
        ({"pyproject.toml": POETRY_PROJECT}, "2.1.2 11.8 3.10", {"project": "."}),
        ({"poetry.lock": POETRY_LOCK, "pyproject.toml": POETRY_PROJECT}, "2.1.1 11.8 3.10", {"project": "."}),
        ({"poetry.lock": POETRY_LOCK}, "2.1.1 11.8 3.10", {"packages": ["tiny==1.0"]}),
        ({"pylock.toml": PYLOCK}, "2.4.1 12.1 3.10", {"packages": ["tiny==1.0"]}),
        ({"cog.yaml": COG}, "2.1.0 11.8 3.10", {"packages": ["tiny==1.0", "other"], "apt": ["libsndfile1"]}),
        ({"pixi.toml": PIXI}, "2.1.2 11.8 3.10", {"packages": ["tiny[fast]>=1"], "conda": ["ffmpeg>=6,<7"]}),
        ({"Dockerfile": DOCKERFILE}, "2.1.0 11.8 3.10", {"packages": ["tiny>=1", "other"]}),
        ({"Dockerfile": "FROM pytorch/pytorch:2.1.0-cuda11.8-cudnn8-runtime"}, "2.1.0 11.8 3.10", {}),
        ({"setup.py": SETUP}, "2.0.0 11.8 3.9", {"packages": ["-e ."], "overrides": ["torchvision==0.15.1"]}),
        ({"setup.cfg": CONFIGURATION, "pyproject.toml": ONLY_TOOLS}, "1.12.1 11.6 3.9", {"packages": ["-e ."]}),
        ({"requirements.txt": "torch==2.4.1", ".python-version": "3.9.2\n"}, "2.4.1 12.1 3.9", {}),
    ],
)
def test_each_kind_of_file_gives_the_same_by_its_name_and_by_its_folder(write, tmp_path, files, versions, rest):
    paths = [write(name, text) for name, text in files.items()]
    expected = dict(zip(("torch", "cuda", "python"), versions.split(), strict=True)) | rest
    for source in (paths[0], tmp_path):
        profile, _ = import_profile(
            source, Profile(tmp_path / "p.yaml", "p", torch="", cuda="", python=""), load_catalog()
        )
        assert written(profile) == expected
        (loaded,) = load_profiles(write("p.yaml", dump_profile(profile)))
        assert check(loaded).errors == []


def test_what_a_dockerfile_does_besides_is_named(imported):
    notes = "\n".join(imported(DOCKERFILE, "Dockerfile")[1])
    assert "Dockerfile:9: unknown==$UNSET" in notes
    assert "pip install perhaps" in notes


def test_a_folder_gives_its_requirements_and_its_own_package(write, tmp_path):
    write("requirements.txt", "tiny")
    write("setup.py", "setup(install_requires=open('requirements-core.txt').read().split())")
    write("requirements-core.txt", "torch==2.4.1")
    profile, notes = import_profile(
        tmp_path, Profile(tmp_path / "p.yaml", "p", torch="", cuda="", python=""), load_catalog()
    )
    assert (profile.torch, written(profile)["packages"]) == ("2.4.1", ["tiny", "-e ."])
    assert "reading requirements.txt" in notes


def test_a_folder_with_several_likely_files_is_refused(write, tmp_path):
    for name in ("requirements-a.txt", "requirements-b.txt"):
        write(name, "torch")
    with pytest.raises(InputError, match=r"several files .* requirements-a\.txt, requirements-b\.txt"):
        import_profile(tmp_path, Profile(tmp_path / "p.yaml", "p", torch="", cuda="", python=""), load_catalog())


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("Pipfile", '[packages]\ntorch = "*"', "Pipenv's"),
        ("pixi.lock", "version: 6", "pixi's lock"),
        ("conda-lock.yml", "package: []", "conda-lock's"),
        ("install.sh", "torch", "a format that is not read"),
        ("README.md", "torch", "a format that is not read"),
        ("spec.txt", "@EXPLICIT\nhttps://conda.invalid/a-1-0.tar.bz2", "conda's list of URLs"),
        ("requirements.txt", "Package Version\n------- -------\ntorch   2.4.1", "pip list"),
        ("requirements.txt", "name: lab\ndependencies:\n  - pytorch", "YAML"),
        ("deps.txt", '[project]\nname = "lab"\nnumpy', "TOML"),
        ("notes.txt", "First get a card.\nThen install it.\ntorch", "most lines"),
        ("uv.lock", "version = 1", "pyproject.toml, which is not beside it"),
        ("pyproject.toml", "[tool.ruff]", "describes no package"),
        ("config.yaml", "rate: 0.1", "not a conda environment"),
    ],
)
def test_another_format_is_refused_by_name(imported, name, text, named):
    with pytest.raises(InputError, match=named):
        imported(text, name)


def test_only_the_extra_that_was_chosen_is_missing_from_those_to_choose(imported):
    text = '[project]\nname = "lab"\n[project.optional-dependencies]\nGPU = ["torch"]\nplots = []\n'
    _, notes = imported(text + "[dependency-groups]\ngpu = []\n", "pyproject.toml")
    assert [note.partition("): ")[2] for note in notes if "not chosen" in note] == [
        "the extras plots",
        "the groups gpu",
    ]


def test_a_setup_cfg_that_nothing_could_build_does_not_stop_the_requirements(write, tmp_path):
    write("setup.cfg", "[metadata]\nname = lab\n")
    write("requirements.txt", "torch==2.4.1\ntiny\n")
    profile, _ = import_profile(
        tmp_path, Profile(tmp_path / "p.yaml", "p", torch="", cuda="", python=""), load_catalog()
    )
    assert [entry.name for entry in profile.packages] == ["tiny"]
