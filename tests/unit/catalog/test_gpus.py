import csv
from pathlib import Path

import pytest

from envbuild.catalog import load_catalog
from envbuild.catalog.gpus import Gpu, find_gpu, is_target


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
        ("NVIDIA A10G", "8.6"),
        ("NVIDIA A10-24Q", "8.6"),
        ("NVIDIA H20-3e", "9.0"),
        ("NVIDIA GH200 144G HBM3e", "9.0"),
        ("NVIDIA GeForce RTX 4060 Max-Q / Mobile", "8.9"),
        ("NVIDIA RTX 2000 Ada Generation Laptop GPU", "8.9"),
        ("Tesla K40m", "3.5"),
        ("p4000", "6.1"),
        ("NVIDIA TITAN X (Pascal)", "6.1"),
        ("Orin (nvgpu)", "8.7"),
        ("sm_86", "8.6"),
        ("sm_120", "12.0"),
        ("8.6", "8.6"),
    ],
)
def test_gpu_names(typed, capability):
    assert find_gpu(typed, load_catalog()).capability == capability


def test_every_listed_gpu_is_found_by_its_own_name():
    catalog = load_catalog()
    names = [name for name, capability in catalog.gpus.items() if " " not in capability]
    assert [find_gpu(name, catalog).name for name in names] == names


def test_a_name_of_several_generations_suggests_each():
    assert {"Quadro RTX 6000", "RTX 6000 Ada"} <= set(find_gpu("RTX 6000", load_catalog()).suggestions)


def test_a_typo_gets_a_suggestion():
    assert "A100" in find_gpu("A1O0", load_catalog()).suggestions


@pytest.mark.parametrize(("target", "is_met"), [("A100", True), ("sm_80", True), ("A30", False), ("sm_86", False)])
def test_a_card_meets_its_own_name_or_its_capability(target, is_met):
    catalog = load_catalog()
    assert is_target("NVIDIA A100-SXM4-80GB", "8.0", find_gpu(target, catalog), catalog) == is_met


def test_every_name_of_the_public_lists_resolves_to_its_chips_capability_or_is_called_ambiguous():
    wrong = []
    with (Path(__file__).parents[2] / "data/gpu_names.csv").open() as stream:
        listed = list(csv.DictReader(stream))
    for row in listed:
        found = find_gpu(row["name"], load_catalog())
        if isinstance(found, Gpu):
            is_right = found.capability == row["capability"]
        else:
            is_right = found.ambiguous and f"sm_{row['capability'].replace('.', '')}" in found.suggestions
        if not is_right:
            wrong.append((row["name"], row["capability"]))
    assert len(listed) > 1000
    # pci.ids also has these names for Kepler chips, which NVIDIA's own table of capabilities does not.
    assert sorted(wrong) == [("GeForce GT 1030", "3.0"), ("GeForce GTX 750 Ti", "3.0")]


def test_a_name_that_other_chips_were_sold_under_asks_for_the_capability():
    found = find_gpu("GeForce GTX 860M", load_catalog())
    assert (found.ambiguous, found.suggestions) == (True, ("sm_30", "sm_50"))
