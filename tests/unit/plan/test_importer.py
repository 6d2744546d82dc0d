import pytest

from envbuild import InputError
from envbuild.catalog import load_catalog
from envbuild.plan.importer import import_profile
from envbuild.profile.model import Profile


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
