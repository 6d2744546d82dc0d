"""The start-up hook, in a real Python whose site-packages holds one project."""

import shutil
import subprocess
import sys

import pytest

from envbuild.common.shipped import PAYLOAD


@pytest.fixture
def python(write, tmp_path):
    def python(code, sources, installed, cwd=".", editable=True):
        """`sources` were in the checkout at the build. Each installed file says where it is."""
        for name in installed:
            write(f"site/{name}", "where = 'image'")
        write("site/my_lab-1.dist-info/RECORD", "".join(f"{name},,\n" for name in installed))
        write("site/envbuild-sources/my-lab", "\n".join(sources))
        shutil.copy(PAYLOAD / "envbuild_checkouts.py", tmp_path / "site")
        start = f"import sys; sys.path.append({str(tmp_path / 'site')!r}); import envbuild_checkouts\n"
        env = {"ENVBUILD_EDITABLE_MY_LAB": str(tmp_path / "checkout")} if editable else {}
        command = [sys.executable, "-S", "-B", "-c", start + code]
        done = subprocess.run(command, cwd=tmp_path / cwd, env=env, capture_output=True, text=True)
        return done.stdout.strip() or done.stderr.splitlines()[-1]

    return python


@pytest.mark.parametrize(
    ("source", "installed", "module"),
    [
        ("lab/__init__.py", "lab/__init__.py", "lab"),
        ("src/lab/__init__.py", "lab/__init__.py", "lab"),
        ("python/renamed/__init__.py", "lab/__init__.py", "lab"),
        ("src/single.py", "single.py", "single"),
        ("company/lab/__init__.py", "company/lab/__init__.py", "company.lab"),
    ],
)
def test_every_layout_is_imported_from_the_checkout_only_if_editable(python, write, source, installed, module):
    write(f"checkout/{source}", "where = 'checkout'")
    code = f"import {module}; print({module}.where)"
    assert python(code, [source, "setup.py"], [installed]) == "checkout"
    assert python(code, [source, "setup.py"], [installed], editable=False) == "image"


@pytest.mark.parametrize("options", [{}, {"cwd": "checkout", "editable": False}])
def test_what_was_generated_comes_from_the_image_and_what_was_deleted_stays_so(python, write, options):
    for name in ("__init__", "new", "sub/__init__"):
        write(f"checkout/lab/{name}.py", "where = 'checkout'")
    sources = ["lab/__init__.py", "lab/deleted.py", "lab/sub/__init__.py"]
    installed = [*sources, "lab/version.py", "lab/sub/made.py"]
    code = "from lab import new, version; from lab.sub import made; print(new.where, version.where, made.where)"
    assert python(code, sources, installed, **options) == "checkout image image"
    assert "No module named 'lab.deleted'" in python("import lab.deleted", sources, installed, **options)


def test_the_images_compiled_module_wins_over_one_that_the_host_built(python, write):
    write("checkout/lab/__init__.py")
    write("checkout/lab/ops.so", "for the host's torch")
    code = "import importlib.util as u; print(u.find_spec('lab.ops').origin)"
    assert python(code, ["lab/__init__.py"], ["lab/__init__.py", "lab/ops.so"]).endswith("site/lab/ops.so")
