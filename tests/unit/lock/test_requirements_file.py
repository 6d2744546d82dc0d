import pytest

from envbuild.lock.model import SourceKind
from envbuild.lock.requirements_file import requirements_file
from envbuild.settings.parts import TORCH_INDEX
from tests.unit.lock.samples import GOLDEN, golden_with, package

HASH = f"--hash=sha256:{'a' * 64}"


@pytest.mark.parametrize(
    ("source", "location", "line"),
    [
        (SourceKind.PYPI, "", f"x==1.0 {HASH}"),
        (SourceKind.INDEX, "https://a.invalid/simple", "--extra-index-url https://a.invalid/simple"),
        (SourceKind.FIND_LINKS, "./wheels", "--find-links ./wheels"),
        (SourceKind.URL, "https://a.invalid/x.whl", f"x @ https://a.invalid/x.whl {HASH}"),
        (SourceKind.PATH, "./x.whl", f"./x.whl {HASH}"),
        (SourceKind.GIT, "git+https://a.invalid/x@main", "#   x @ git+https://a.invalid/x@abc"),
    ],
)
def test_each_source_is_written_as_pip_reads_it(source, location, line):
    lock = golden_with(package("x", source, location=location, commit="abc"))
    assert line in requirements_file(lock).splitlines()


def test_the_torch_index_is_named_page_by_page():
    assert f"--find-links {TORCH_INDEX}/cu118/torch/" in requirements_file(GOLDEN).splitlines()


def test_an_extension_is_left_for_afterwards():
    assert requirements_file(GOLDEN).endswith("#   ./kernels\n")
