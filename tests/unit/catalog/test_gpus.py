import pytest

from envbuild.catalog import load_catalog
from envbuild.catalog.gpus import find_gpu, is_target


@pytest.mark.parametrize(
    ("typed", "capability"),
    [
        ("NVIDIA A100-SXM4-80GB", "8.0"),
        ("NVIDIA A100 80GB PCIe", "8.0"),
        ("Tesla V100", "7.0"),
        ("Tesla V100-SXM2-32GB", "7.0"),
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("NVIDIA H100 NVL", "9.0"),
        ("rtx4090", "8.9"),
        ("4090", "8.9"),
        ("a6000", "8.6"),
        ("1080ti", "6.1"),
        ("GeForce RTX 2060 SUPER", "7.5"),
        ("NVIDIA RTX 6000 Ada Generation", "8.9"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "12.0"),
        ("sm_86", "8.6"),
        ("sm_120", "12.0"),
        ("8.6", "8.6"),
    ],
)
def test_gpu_names(typed, capability):
    assert find_gpu(typed, load_catalog()).capability == capability


def test_every_listed_gpu_is_found_by_its_own_name():
    catalog = load_catalog()
    assert [find_gpu(name, catalog).name for name in catalog.gpus] == list(catalog.gpus)


def test_a_name_of_several_generations_suggests_each():
    assert {"Quadro RTX 6000", "RTX 6000 Ada"} <= set(find_gpu("RTX 6000", load_catalog()).suggestions)


def test_a_typo_gets_a_suggestion():
    assert "A100" in find_gpu("A1O0", load_catalog()).suggestions


@pytest.mark.parametrize(("target", "is_met"), [("A100", True), ("sm_80", True), ("A30", False), ("sm_86", False)])
def test_a_card_meets_its_own_name_or_its_capability(target, is_met):
    catalog = load_catalog()
    assert is_target("NVIDIA A100-SXM4-80GB", "8.0", find_gpu(target, catalog), catalog) == is_met
