import pytest

from tests.rig.binaries import binary


@pytest.mark.parametrize(
    ("extras", "unmet"),
    [
        ({"gpu": "nvidia-cudnn-cu12==9.3.0.75"}, "nvidia-cudnn-cu12==9.3.0.75"),
        ({"gpu": "nvidia-cudnn-cu12 (==8.9.7.29)"}, "nvidia-cudnn-cu12==8.9.7.29"),
        ({"gpu": "nvidia-cudnn-cu12<9,>=8.9"}, "nvidia-cudnn-cu12<9,>=8.9"),
        ({"gpu": "nvidia-cublas-cu11==11.11.3.6"}, "nvidia-cublas-cu11==11.11.3.6"),
        ({"gpu": "nvidia-cudnn-cu12==9.0.0.312"}, None),
        ({"gpu": "nvidia-cudnn-cu12>=8.9"}, None),
        ({"gpu": "nvidia-cudnn-cu12~=9.0"}, None),
        ({"gpu": "nvidia-cublas-cu12==12.5.3.2"}, None),
        ({"cu11": "nvidia-cudnn-cu11>=9", "cu12": "nvidia-cudnn-cu12>=9"}, None),
    ],
)
def test_a_packages_extras_are_held_against_the_images_cuda_and_cudnn(environment, extras, unmet):
    requires = [f"{requirement}; extra == '{extra}'" for extra, requirement in extras.items()]
    environment.add_binaries("runtime", {"libcudart.so.12": binary([])}, requested=False)
    environment.add_binaries("flow", {"libcore.so": binary(["libcudart.so.12"])}, requires=requires)
    environment.add("only-python", requires=requires)
    assert list(environment.alarms()) == (["binaries:flow"] if unmet else [])
    assert [cause["requirement"] for cause in environment.causes] == ([unmet] if unmet else [])
