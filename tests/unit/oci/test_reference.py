import pytest
from hypothesis import given

from envbuild import InputError
from envbuild.oci.reference import Reference
from tests.unit.fuzzing import quick, text_of


@quick
@given(text_of([*"/:@.-_ \nAé", "team", "localhost", "5000", "docker.io", "sha256:" + "0" * 64]))
def test_any_text_is_refused_or_is_written_back_unchanged(text):
    try:
        reference = Reference.parse(text)
    except InputError:
        return
    assert str(reference) == text
    assert reference.path and not reference.path.startswith("/")


@pytest.mark.parametrize(
    ("text", "registry", "path"),
    [("ubuntu", "docker.io", "library/ubuntu"), ("a/b:1", "docker.io", "a/b"), ("host:5000/a/b", "host:5000", "a/b")],
)
def test_the_first_part_is_a_registry_only_if_it_looks_like_a_host(text, registry, path):
    assert (Reference.parse(text).registry, Reference.parse(text).path) == (registry, path)


def test_only_docker_hub_goes_through_the_mirror():
    assert str(Reference.parse("a/b:1").through("mirror/hub")) == "mirror/hub/a/b:1"
    assert str(Reference.parse("x.io/b:1").through("mirror/hub")) == "x.io/b:1"
