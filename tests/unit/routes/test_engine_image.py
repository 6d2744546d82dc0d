from types import SimpleNamespace

from envbuild.building.routes.engine import InEngine
from envbuild.common.progress import SILENT
from envbuild.oci.layer_store import LayerStore
from envbuild.oci.layer_writer import LayerWriter


def test_a_file_comes_from_the_store_only_if_the_top_layer_is_there_and_has_it(tmp_path):
    def write(blob):
        writer = LayerWriter(blob)
        writer.add_bytes("/own", b"from the store", 0o644)
        return writer.finish()

    def read(path, *layers):
        image = SimpleNamespace(layers=layers, read_file=lambda path: b"from the engine")
        return InEngine(SimpleNamespace(layers=LayerStore(tmp_path, SILENT)), image, "name").read_file(path)

    stored = LayerStore(tmp_path, SILENT).layer("key", write)
    assert read("/own", "sha256:below", stored.diff_id) == b"from the store"
    assert read("/other", "sha256:below", stored.diff_id) == b"from the engine"
    assert read("/own", stored.diff_id, "sha256:above") == b"from the engine"
    stored.path().write_bytes(b"damaged")
    assert read("/own", stored.diff_id) == b"from the engine"
