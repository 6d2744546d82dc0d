import csv
import sys

from envbuild.catalog import DATA
from tests.rig import packages
from tests.rig.mirrors import serve_mirrors
from tests.rig.site import ROOT


def test_new_releases_are_read_from_their_wheels_and_listed(laptop):
    for place, version in (("simple", "9.0.0"), ("whl/cu140", "9.0.0+cu140"), ("whl/cu118", "2.7.1+cu118")):
        cuda = "13.2" if place == "simple" else "14.0" if "140" in place else "11.8"
        files = {
            "torch/version.py": f"cuda: Optional[str] = '{cuda}'\n",
            "torch/lib/libtorch_python.so": "\0sm_80 sm_120 compute_120\0",
        }
        packages.wheel(
            laptop.folder / place,
            "torch",
            version,
            ["nvidia-cudnn-cu13==9.99.0.1"],
            files,
            "cp314-cp314-manylinux_2_28_x86_64",
        )
    table = laptop.write("builds.csv", (DATA / "builds.csv").read_text())
    with serve_mirrors(laptop.folder) as mirror:
        done = laptop.shell(
            sys.executable,
            "-m",
            "scripts.refresh_catalog",
            "--write",
            "--table",
            table,
            PYTHONPATH=str(ROOT),
            **mirror.settings(),
        )
    rows = {(row["torch"], row["variant"]): row for row in csv.DictReader(table.read_text().splitlines())}
    assert (rows["9.0.0", "cu132"]["on_pypi"], rows["9.0.0", "cu140"]["on_pypi"]) == ("yes", "no")
    assert (rows["2.7.1", "cu118"]["architectures"], rows["2.7.1", "cu118"]["cudnn"]) == ("8.0 12.0+PTX", "9.1.0.70")
    assert "9.0.0+cu140: new" in done.out and "9.99.0.1 in the wheel (not changed)" in done.out
