import csv
import sys

import pytest
from packaging.requirements import Requirement

from envbuild.catalog import DATA, load_catalog


@pytest.mark.parametrize(
    ("module", "entry"),
    [
        ("cv2", "opencv-python-headless"),
        ("PIL.Image", "pillow"),
        ("sklearn.metrics.pairwise", "scikit-learn"),
        ("google.protobuf.json_format", "protobuf"),
        ("google.cloud.storage", "google-cloud-storage"),
        ("torch.utils.tensorboard.writer", "tensorboard"),
        ("torch.utils.data", "torch"),
        ("pkg_resources", "setuptools<81"),
        ("clip", "clip @ git+https://github.com/openai/CLIP.git"),
    ],
)
def test_a_module_leads_to_its_package(module, entry):
    assert load_catalog().provider_of(module).entry == entry


@pytest.mark.parametrize("module", ["utils", "models", "google", "google.colab", "pil", "our_lab_tools", ""])
def test_no_name_is_guessed(module):
    assert load_catalog().provider_of(module) is None


def test_each_row_is_a_requirement_for_a_module_of_its_own():
    with (DATA / "modules.csv").open() as stream:
        modules = [row["module"] for row in csv.DictReader(stream)]
    providers = load_catalog().providers
    assert sorted(modules) == sorted(providers)
    assert not set(modules) & sys.stdlib_module_names
    assert all(Requirement(provider.entry).name == provider.package for provider in providers.values())


def test_a_site_adds_its_own_modules(write):
    catalog = load_catalog(write("rows/modules.csv", "module;package\nlabtools;Lab_Tools\n").parent)
    assert catalog.provider_of("labtools.io").entry == "lab-tools"
