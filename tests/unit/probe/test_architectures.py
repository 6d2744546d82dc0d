import pytest

from envbuild.probe.architectures import from_flags, kernels_for


@pytest.mark.parametrize(
    ("kernels", "card", "served_by"),
    [
        ("8.0 8.6", "8.9", "8.6"),
        ("7.0", "7.5", "7.0"),
        ("9.0", "10.0", None),
        ("8.6", "8.0", None),
        ("8.0 8.6", "8.7", None),
        ("8.6+PTX", "9.0", "8.6"),
        ("10.0a", "10.3", None),
    ],
)
def test_which_kernels_serve_a_card(kernels, card, served_by):
    assert getattr(kernels_for(kernels.split(), card), "architecture", None) == served_by


def test_compiler_flags_become_an_ordered_list_of_architectures():
    assert from_flags(["sm_100", "compute_86", "sm_86", "sm_90a"]) == ["8.6+PTX", "9.0a", "10.0"]
