"""Refreshes envbuild/catalog/data/builds.csv from the indexes, and lists what changed.

    python -m scripts.refresh_catalog [--write] [--pypi-only] [--platform linux/arm64]

It adds the releases and variants that are newer than the table, and fills empty cells by reading the real wheels. It
reads them by HTTP ranges, a few MB of each. It never changes a cell that has a value: it lists the disagreement.
"""

import csv
import io
import re
import zipfile
from pathlib import Path

import click
from packaging.version import Version

from envbuild.catalog.tables import BUILD_TABLES, DATA
from envbuild.common.errors import EnvbuildError
from envbuild.common.files import write_text
from envbuild.common.platform import LINUX_AMD64, PLATFORMS, Platform, platform_named
from envbuild.common.versions import cuda_of_variant, numbers, variant_of_cuda
from envbuild.lock.model import SourceKind
from envbuild.probe.architectures import from_flags
from envbuild.profile.model import Profile
from envbuild.resolve.wheels.selection import by_version
from envbuild.session.context import Context
from envbuild.sources.indexes import PYPI, Sources
from envbuild.sources.links import Link, Source

Row = dict[str, str]


class RemoteFile(io.RawIOBase):
    def __init__(self, url: str, sources: Sources) -> None:
        self.url, self.http, self.position = url, sources.http, 0
        self.size = sources.store.size_of(url) or 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = (0, self.position, self.size)[whence] + offset
        return self.position

    def read(self, size: int = -1) -> bytes:
        end = self.size if size < 0 else min(self.position + size, self.size)
        if end <= self.position:
            return b""
        response = self.http.read(self.url, {"Range": f"bytes={self.position}-{end - 1}"})
        if response.status_code != 206:
            raise EnvbuildError(f"{self.url} does not serve ranges", "use the public index")
        self.position = end
        return response.content


def linux_wheels(links: list[Link], platform: Platform) -> list[Link]:
    return [
        link
        for link in links
        if re.search(rf"-cp3\d+-cp3\d+m?-\w*linux.*{platform.machine}\.whl$", link.filename) and not link.yanked
    ]


def read_wheel(wheels: list[Link], sources: Sources) -> Row:
    """What one release's wheels say about themselves."""
    with zipfile.ZipFile(RemoteFile(wheels[0].url, sources)) as wheel:
        version = wheel.read("torch/version.py").decode()
        metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))).decode()
        flags = re.search(rb"\0((?:(?:sm|compute)_\d+[af]? ?){2,})\0", wheel.read("torch/lib/libtorch_python.so"))
    cuda = re.search(r"^cuda\b.*= ['\"](\d+\.\d+)", version, re.MULTILINE)
    cudnn = re.search(r"^Requires-Dist: nvidia-cudnn\S*? ?\(?==([\d.]+)", metadata, re.MULTILINE)
    glibc = re.search(r"manylinux_(\d+)_(\d+)", wheels[0].filename)
    minors = sorted({int(minor) for link in wheels for minor in re.findall(r"-cp3(\d+)-", link.filename)[:1]})
    return {
        "cuda": cuda[1] if cuda else "",
        "pythons": " ".join(f"3.{minor}" for minor in minors),
        "cudnn": cudnn[1] if cudnn else "",
        "architectures": " ".join(from_flags([flags[1].decode()])) if flags else "",
        "glibc": f"{glibc[1]}.{glibc[2]}" if glibc else "",
    }


def refresh(rows: list[Row], sources: Sources, pypi_only: bool, platform: Platform = LINUX_AMD64) -> list[str]:
    """Update the rows in place, and return a line for each change."""
    newest, changes = max(numbers(row["torch"])[:2] for row in rows), []
    places = [PYPI]
    if not pypi_only:
        listing = sources.http.read(sources.addresses.torch_index_url + "/").text
        variants = {row["variant"] for row in rows if not row["architectures"] or numbers(row["torch"])[:2] == newest}
        places += [
            Source(SourceKind.TORCH, name) for name in sorted(variants | set(re.findall(r"\bcu\d{3}(?=/)", listing)))
        ]
    for place in places:
        for version, links in reversed(by_version(sources.links(place, "torch"), "torch").items()):
            wheels = linux_wheels(links, platform)
            if version.is_prerelease or (version.local or "") != place.location or not wheels:
                continue
            same = (row for row in rows if row["torch"] == version.public)
            row = next(
                (r for r in same if (r["on_pypi"] == "yes" if place == PYPI else r["variant"] == place.location)), None
            )
            if (row and row["architectures"]) or (not row and version.release[:2] < newest):
                continue
            changes += _merge(rows, version, place, read_wheel(wheels, sources))
    changes += add_release_days(rows, sources)
    rows.sort(key=lambda row: (numbers(row["torch"]), numbers(row["cuda"])))
    return changes


def add_release_days(rows: list[Row], sources: Sources) -> list[str]:
    """Every build of a release gets the day on which PyPI got its first file. The torch index gives no dates."""
    releases, changes = by_version(sources.links(PYPI, "torch"), "torch"), []
    for row in rows:
        days = [link.uploaded for link in releases.get(Version(row["torch"]), []) if link.uploaded]
        if days and not row["released"]:
            row["released"] = min(days).isoformat()
            changes.append(f"{row['torch']}+{row['variant']}: released = {row['released']}")
    return changes


def _merge(rows: list[Row], version: Version, place: Source, read: Row) -> list[str]:
    if not read["cuda"]:
        return []
    variant, changes = place.location or variant_of_cuda(read["cuda"]), []
    name = f"{version.public}+{variant}"
    row = next((row for row in rows if (row["torch"], row["variant"]) == (version.public, variant)), None)
    if row is None:
        row = dict.fromkeys(rows[0], "") | {
            "torch": version.public,
            "variant": variant,
            "cuda": cuda_of_variant(variant),
            "on_pypi": "no",
        }
        rows.append(row)
        changes.append(f"{name}: new; until its companions are filled in, locks find them on the torch index")
    if place == PYPI:
        row["on_pypi"] = "yes"
    for column, value in read.items():
        if value and not row[column]:
            row[column] = value
            changes.append(f"{name}: {column} = {value}")
        elif value and row[column] != value:
            changes.append(f"{name}: {column} is {row[column]} in the table, but {value} in the wheel (not changed)")
    return changes


@click.command(help=__doc__)
@click.option("--write", is_flag=True, help="Change the table.")
@click.option("--pypi-only", is_flag=True, help="Leave the torch index out.")
@click.option("--platform", "name", type=click.Choice(list(map(str, PLATFORMS))), default=str(LINUX_AMD64))
@click.option("--table", type=click.Path(exists=True, path_type=Path), help="Default: the platform's own.")
def main(write: bool, pypi_only: bool, name: str, table: Path | None) -> None:
    platform = platform_named(name)
    table = table or DATA / f"{BUILD_TABLES[platform]}.csv"
    rows = list(csv.DictReader(table.read_text().splitlines()))
    try:
        changes = refresh(rows, Context().sources(Profile(table, "catalog", "", "", "")), pypi_only, platform)
    except EnvbuildError as error:
        raise click.ClickException(str(error)) from error
    click.echo("\n".join(changes) or "nothing changed")
    if write:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_text(table, text.getvalue())


if __name__ == "__main__":
    main()
