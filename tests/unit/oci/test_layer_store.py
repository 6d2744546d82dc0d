import pytest

from envbuild.common.progress import SILENT
from envbuild.oci.layer_store import LayerStore
from envbuild.oci.layer_writer import LayerWriter
from envbuild.store.pruning import prune_files


class Maker:
    def __init__(self, cache):
        self.cache = cache
        self.runs = 0

    def write(self, stream):
        self.runs += 1
        writer = LayerWriter(stream)
        writer.add_bytes("/a", b"content")
        return writer.finish()

    def layer(self, **options):
        """As a new process would get it."""
        return LayerStore(self.cache, SILENT).layer("key", self.write, **options)


@pytest.fixture
def maker(tmp_path):
    return Maker(tmp_path / "cache")


def test_a_layer_is_written_once(maker):
    assert maker.layer().path() == maker.layer().path()
    assert maker.runs == 1


@pytest.mark.parametrize("folder", ["layers", "records"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9] + b"1" + data[-8:], None])
def test_a_damaged_or_missing_file_is_made_again(maker, folder, damage):
    first = maker.layer()
    blob = first.path().read_bytes()
    for path in (maker.cache / folder).iterdir():
        if damage:
            path.write_bytes(damage(path.read_bytes()))
        else:
            path.unlink()
    again = maker.layer()
    assert (again, again.path().read_bytes(), again.entries()) == (first, blob, first.entries())
    assert maker.runs == 2


def test_a_write_that_fails_leaves_nothing(maker):
    def full_disk(stream):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        LayerStore(maker.cache, SILENT).layer("key", full_disk)
    assert [path.name for path in maker.cache.rglob("*") if path.is_file() and path.suffix != ".lock"] == []


def test_a_private_layer_is_its_owners_alone(maker):
    assert maker.layer(private=True).path().stat().st_mode & 0o077 == 0


def test_pruning_takes_layers_and_records_and_no_file_of_the_users(maker):
    maker.layer()
    own = [maker.cache / folder / ("0" * 64) for folder in ("layers", "records")]
    for path in own:
        path.write_text("mine")
    assert sorted(prune_files(maker.cache, days=0).left) == own
    assert sorted([*maker.cache.glob("layers/*"), *maker.cache.glob("records/*")]) == own
