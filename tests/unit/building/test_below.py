"""Which layers of a parent are read, to know its folders."""

import io
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from envbuild.building.assembly.below import tree_in_registry
from envbuild.building.assembly.copies import Folder
from envbuild.oci.layer_writer import LayerWriter
from envbuild.session.context import Context


@pytest.fixture
def parent():
    """`read` collects the history's lines of the layers that were opened."""
    read = set()

    def layer(step, folder):
        blob = io.BytesIO()
        writer = LayerWriter(blob)
        writer.add_folder(folder, 0o700, (1000, 100))
        writer.add_link(f"{folder}/scratch", "/tmp")
        digest = writer.finish().digest
        return SimpleNamespace(digest=digest, size=10**9, open=lambda: read.add(step) or io.BytesIO(blob.getvalue()))

    steps = {"ADD ubuntu": "/tmp", "envbuild: torch": "/opt/env", "RUN mkdir": "/data", "envbuild: copy-0": "/app"}
    history = [{"created_by": "ENV A=b", "empty_layer": True}, *({"created_by": step} for step in steps)]
    description = SimpleNamespace(config=json.dumps({"history": history}))
    return SimpleNamespace(description=description, layers=[layer(*item) for item in steps.items()], read=read)


@pytest.mark.parametrize(
    ("destination", "also"),
    [
        ("/data/", set()),
        ("/opt/mine/", set()),
        ("/data/scratch/", {"ADD ubuntu"}),
        ("/opt/env/bin/", {"envbuild: torch"}),
    ],
)
def test_the_base_and_the_packages_are_read_only_for_a_copy_into_them(parent, golden, write, destination, also):
    context = Context()
    locked = context.locked(golden(copy=((write("file"), destination),)))
    lock = SimpleNamespace(base=replace(locked.lock.base, name="nvidia/cuda:any"), parent=True)
    for expected in ({"RUN mkdir", "envbuild: copy-0"} | also, set()):  # the second time, the store knows
        tree = tree_in_registry(parent, locked.recipe.copies, lock, context.layers.records)
        assert parent.read == expected
        assert (tree.folders["/data"], tree.links["/app/scratch"]) == (Folder(0o700, (1000, 100)), "/tmp")
        parent.read.clear()
