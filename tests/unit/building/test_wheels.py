"""A wheel as a layer. The bytecode comes from the Python that runs the tests."""

import base64
import csv
import hashlib
import io
import marshal
import platform
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import uv

from envbuild import EnvbuildError
from envbuild.building.assembly.bytecode import Bytecode, SourceFile
from envbuild.building.assembly.wheels import write_wheel
from envbuild.building.from_source import installer_files
from envbuild.common import layout
from envbuild.common.shipped import PAYLOAD
from envbuild.oci.layer_writer import LayerWriter
from envbuild.recipe.entries import Text
from envbuild.recipe.model import Installer
from tests.rig import packages

PYTHON = platform.python_version()
SITE = layout.site_packages(PYTHON)
INFO = {"my_tool-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"}


@pytest.fixture
def bytecode(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        yield Bytecode(PYTHON, lambda: Path(sys.executable), pool, tmp_path)


@pytest.fixture
def install(tmp_path, bytecode):
    def install(files, method=zipfile.ZIP_DEFLATED, change=lambda data: data):
        """Each file's mode and content, by its path in the image."""
        with zipfile.ZipFile(tmp_path / "wheel", "w", method) as wheel:
            for name, content in {**INFO, **files}.items():
                wheel.writestr(name, content)
        (tmp_path / "wheel").write_bytes(change((tmp_path / "wheel").read_bytes()))
        blob = io.BytesIO()
        writer = LayerWriter(blob)
        write_wheel(tmp_path / "wheel", "My.Tool-1.0+cu121-py3-none-any.whl", PYTHON, bytecode, writer)
        writer.finish()
        with tarfile.open(fileobj=io.BytesIO(blob.getvalue())) as tar:
            return {f"/{entry.name}": (entry.mode, tar.extractfile(entry).read()) for entry in tar if entry.isfile()}

    return install


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED, zipfile.ZIP_BZIP2])
def test_a_wheel_is_installed_completely(install, method):
    files = {
        "tool/__init__.py": "answer = 42",
        "tool/empty.txt": "",
        "tool/template.py": "{% if %}",
        "tool/__pycache__/stale.cpython-38.pyc": "stale",
        "my_tool-1.0.dist-info/entry_points.txt": "[console_scripts]\nMy-Tool = tool:main\n",
        "my_tool-1.0.dist-info/RECORD": "this,is,not,a,record",
        "my_tool-1.0.data/scripts/old": "#!python\nprint()",
        "my_tool-1.0.data/scripts/plain": "#!/bin/sh\n",
        "my_tool-1.0.data/data/share/tool/note": "note",
        "my_tool-1.0.data/platlib/fast.so": "binary",
        "my_tool-1.0.data/headers/tool.h": "header",
    }
    installed = install(files, method)
    assert installed["/opt/env/bin/old"] == (0o755, b"#!/opt/env/bin/python\nprint()")
    assert installed["/opt/env/bin/plain"] == (0o755, b"#!/bin/sh\n")
    assert b"from tool import main" in installed["/opt/env/bin/My-Tool"][1]
    assert installed["/opt/env/share/tool/note"] == (0o644, b"note")
    assert installed[f"{SITE}/fast.so"][1] == b"binary"
    assert installed[f"{layout.python_headers(PYTHON)}/My.Tool/tool.h"][1] == b"header"

    (compiled,) = [path for path in installed if path.endswith(".pyc")]
    assert compiled == f"{SITE}/tool/__pycache__/__init__.{sys.implementation.cache_tag}.pyc"
    assert marshal.loads(installed[compiled][1][16:]).co_filename == f"{SITE}/tool/__init__.py"

    rows = csv.reader(installed[f"{SITE}/my_tool-1.0.dist-info/RECORD"][1].decode().splitlines())
    recorded = {str(Path(SITE, path).resolve()): digest for path, digest, _ in rows}
    assert set(recorded) == set(installed)
    expected = base64.urlsafe_b64encode(hashlib.sha256(b"note").digest()).decode().rstrip("=")
    assert recorded["/opt/env/share/tool/note"] == f"sha256={expected}"


@pytest.mark.parametrize(
    "files",
    [
        {"../../../../../etc/passwd": "x"},
        {"/etc/passwd": "x"},
        {"my_tool-1.0.data/data/../../etc/passwd": "x"},
        {"my_tool-1.0.data/nowhere/x": "x"},
        {"my_tool-1.0.dist-info/entry_points.txt": "[console_scripts]\n../../../bin/sh = tool:main\n"},
        {".wh.torch": ""},
        {"both": "file", "both/x": "folder"},
        {"other-1.0.dist-info/WHEEL": ""},
    ],
)
def test_a_wheel_that_reaches_outside_or_is_unsound_is_refused(install, files):
    with pytest.raises(EnvbuildError, match=r"My\.Tool-1\.0\+cu121-py3-none-any\.whl cannot be installed"):
        install(files)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
def test_a_wrong_crc_is_refused(install, method):
    crc = zipfile.crc32(b"some data").to_bytes(4, "little")
    with pytest.raises(EnvbuildError, match="CRC"):
        install({"tool/data": "some data"}, method, lambda data: data.replace(crc, bytes(4)))


def test_a_modules_bytecode_does_not_depend_on_those_before_it(bytecode):
    def last_of(*texts):
        with bytecode.compiling([SourceFile("/m.py", text.encode) for text in texts]) as compiled:
            return list(compiled)[-1]

    assert last_of("é = 1", "x = 'é'") == last_of("x = 'é'")


@pytest.mark.parametrize("data", ["my_tool-1.0.data", "My.Tool-1.0+cu121.data", "other.data"])
def test_scripts_and_data_go_where_pip_puts_them(install, tmp_path, data):
    files = {
        "my_tool-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: My.Tool\nVersion: 1.0+cu121\n",
        "my_tool-1.0.dist-info/RECORD": "",
        "my_tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = z:main\n[gui_scripts]\nview = z:main\n",
        "z.txt": "at the root",
        f"{data}/purelib/z.txt": "in the data",
        f"{data}/data/share/note": "note",
        **{f"{data}/scripts/{name}": "the file" for name in ("tool", "tool-script.py", "view", "other")},
    }
    ours = {path.removeprefix("/opt/env/"): content for path, (_, content) in install(files).items()}
    wheel = (tmp_path / "wheel").rename(tmp_path / "My.Tool-1.0+cu121-py3-none-any.whl")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--disable-pip-version-check"]
    subprocess.run([*pip, "--prefix=env", wheel], check=True)
    pips = {str(path.relative_to("env")): path.read_bytes() for path in Path("env").rglob("*") if path.is_file()}

    def outline(installed):
        """Each installer words its wrappers and its metadata in its own way."""
        kept = {path: content for path, content in installed.items() if ".dist-info/" not in path}
        return {path: b"wrapper" if b"from z import main" in content else content for path, content in kept.items()}

    assert outline(ours) == outline(pips)
    assert outline(ours)["bin/tool"] == b"wrapper"


def test_a_dockerfile_installs_a_built_wheel_as_the_assembler_does(install, write, tmp_path):
    points = "[console_scripts]\nMy-Tool = tool:Main.run [extra]\n[gui_scripts]\nwindow = tool.gui:show\n"
    files = {"tool/__init__.py": "", "tool/a b.txt": "data", "tool/template.py": "{% if %}"}
    wheel = packages.wheel(
        tmp_path / "built", "my-tool", "1.0", files=files | {"my_tool-1.0.dist-info/entry_points.txt": points}
    )
    with zipfile.ZipFile(wheel) as archive:
        assembled = install({name: archive.read(name) for name in archive.namelist() if name not in INFO})
    shutil.copy(tmp_path / "wheel", wheel)
    scripts = {name: Text((PAYLOAD / name).read_bytes()) for name in ("install.py", "compile_shard.py")}
    for name, entry in installer_files(Installer(None, scripts)).items():
        if isinstance(entry, Text):
            write(name, entry.content)
    (tmp_path / "installer/uv").symlink_to(uv.find_uv_bin())
    venv.create(tmp_path / "env", symlinks=True)
    subprocess.run(["env/bin/python", "installer/install.py", "stage", "built", tmp_path / "staged"], check=True)

    root = Path(f"{tmp_path}/staged{tmp_path}/env")
    staged = {f"{layout.ENV}/{path.relative_to(root)}": path for path in root.rglob("*") if path.is_file()}
    assert staged.keys() == assembled.keys()
    for name, path in staged.items():
        if not name.endswith(".pyc"):  # that holds its module's path
            assert (path.stat().st_mode & 0o777, path.read_bytes()) == assembled[name]
