import json

import pytest

from envbuild.common import documents
from envbuild.common.errors import InputError
from envbuild.lock.model import SourceKind, hash_of_names, parse_lock, read_lock, with_dependencies
from tests.unit.lock.samples import GOLDEN, GOLDEN_PATH


def test_the_sample_loads_and_dumps_unchanged():
    assert documents.dump(GOLDEN) == GOLDEN_PATH.read_text()


def test_a_lock_of_the_first_release_is_given_what_that_did_not_record():
    assert GOLDEN.names_hash == hash_of_names(GOLDEN.packages)
    assert GOLDEN.compiler_from_apt and GOLDEN.fits_any_targets and GOLDEN.fits_any_index_order


def test_a_later_lock_is_read_as_it_stands():
    fields = json.loads(GOLDEN_PATH.read_text()) | {"names_hash": "0" * 16}
    lock = parse_lock(json.dumps(fields), "p.lock")
    assert not (lock.compiler_from_apt or lock.fits_any_targets or lock.fits_any_index_order)
    assert json.loads(documents.dump(lock)) == fields


def test_sources_are_read_as_members_of_the_enum():
    assert {type(package.source) for package in GOLDEN.files} == {SourceKind}


def test_a_source_is_equal_to_its_text():
    assert SourceKind.FIND_LINKS == "find-links"


DAMAGE = {
    "no torch": lambda lock: lock.update(wheels=[wheel for wheel in lock["wheels"] if wheel["name"] != "torch"]),
    "no installers": lambda lock: lock.update(installers=[]),
    "empty glibc": lambda lock: lock["base"].update(glibc=""),
    "empty python": lambda lock: lock.update(python=""),
    "odd variant": lambda lock: lock.update(variant="cpu"),
    "no devel base": lambda lock: lock.update(devel_base=None),
    "no hash": lambda lock: lock["wheels"][0].update(sha256=""),
    "a path as a file's name": lambda lock: lock["wheels"][0].update(filename="../x.whl"),
    "unknown source": lambda lock: lock["wheels"][0].update(source="elsewhere"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_lock_that_cannot_be_built_is_called_damaged(damage):
    fields = json.loads(GOLDEN_PATH.read_text())
    DAMAGE[damage](fields)
    with pytest.raises(InputError, match=r"p\.lock is damaged"):
        parse_lock(json.dumps(fields), "p.lock")


def test_a_newer_format_asks_for_a_newer_envbuild():
    with pytest.raises(InputError, match="newer envbuild"):
        parse_lock('{"format": 99}', "p.lock")


def test_no_file_is_no_lock(tmp_path):
    assert read_lock(tmp_path / "p.lock") is None


def test_the_order_of_keys_and_packages_does_not_count():
    fields = json.loads(GOLDEN_PATH.read_text())
    fields["wheels"].reverse()
    shuffled = parse_lock(json.dumps(fields, sort_keys=True), "p.lock")
    assert documents.dump(shuffled.ordered()) == documents.dump(GOLDEN.ordered())


def test_a_local_folder_is_a_package_but_not_a_file():
    assert [package.name for package in GOLDEN.packages if package not in GOLDEN.files] == ["kernels"]


def test_dependencies_are_followed_through_a_circle():
    assert with_dependencies(["a"], {"a": ["c"], "b": ["a"], "c": ["b"], "d": ["e"]}) == {"a", "b", "c"}
