"""The files in an image are exactly those in the folder, less what the rules name."""

import io
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

from envbuild import load_profiles
from envbuild.building.assembly.copies import Tree, write_files
from envbuild.oci.layer_writer import LayerWriter
from envbuild.plan.project import list_folder
from envbuild.project.folders.listing import Purpose
from envbuild.recipe.entries import LocalFolder
from envbuild.recipe.steps import Copy
from tests.rig.site import SMALL
from tests.unit.fuzzing import quick, text_of
from tests.unit.project.folders.test_outputs import LOCK, LOOK_ALIKES
from tests.unit.project.folders.test_secret_files import NO_SECRETS, SECRETS


class File(NamedTuple):
    name: str
    content: bytes | str
    fate: str  # "in", "named" or "out"


def samples(files, fate):
    return st.sampled_from([File(name, content, fate) for name, content in files.items()])


NAMES = text_of(["a", "B", "7", " ", ".", "~", "#", "é", "-", "\n", "*", "$", "'", "json", ".sif", ".out", ".lock"], 5)
ALMOST_OURS = text_of(
    ["{", "}", "[", "]", ", ", '"format": 1', '"inputs": []', '"name": "a"', '"image": "b"', '"verdict"', '"checks"']
)
FILES = st.one_of(
    st.builds(File, NAMES.map("f{}".format), st.binary(max_size=40) | ALMOST_OURS, st.just("in")),
    samples(LOOK_ALIKES | NO_SECRETS, "in"),
    samples(SECRETS | {"py/pyvenv.cfg": "", ".env~": ""}, "named"),
    samples({"other.lock": LOCK, "debug.log": "", ".git/HEAD": "", "__pycache__/a.pyc": ""}, "out"),
)
FOLDERS = text_of(["src/", "data/", "build/", "a b/", ".hidden/"], 3)


@settings(quick, max_examples=100)
@given(st.lists(st.tuples(FOLDERS, FILES), max_size=12))
def test_a_layer_holds_the_folder_less_what_the_rules_name(placed):
    files = {folder + file.name: file for folder, file in placed}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, file in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(file.content.encode() if isinstance(file.content, str) else file.content)
        (folder / "p.yaml").write_text(SMALL + "ignore: ['**/*.log']")
        (profile,) = load_profiles(folder / "p.yaml")
        listing = list_folder(folder, Purpose.COPY, profile, folder / "store")
        blob = io.BytesIO()
        writer = LayerWriter(blob)
        write_files(Tree().place(Copy(LocalFolder(listing.files), "/app")), writer)
        writer.finish()
        expected = {f"app/{name}": (folder / name).read_bytes() for name, file in files.items() if file.fate == "in"}

    with tarfile.open(fileobj=io.BytesIO(blob.getvalue())) as tar:
        assert {entry.name: tar.extractfile(entry).read() for entry in tar if entry.isfile()} == expected
    named = {name for names in listing.remarks.values() for name in names}
    assert named == {name.removesuffix("/pyvenv.cfg") for name, file in files.items() if file.fate == "named"}
