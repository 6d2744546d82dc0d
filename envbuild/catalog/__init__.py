"""What is known about torch builds, base images, drivers and GPUs. An empty cell means unknown."""

import csv
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.files import display_path, read_text
from envbuild.common.versions import numbers

DATA = Path(__file__).parent / "data"
COMPANIONS = ("torchvision", "torchaudio")
TORCH_FAMILY = ("torch", *COMPANIONS)

_COMMENT = re.compile(r'\s*"?(#|sep=)')
# The row that a spreadsheet puts under a table.
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum|average|mean|count", re.IGNORECASE)
_VERSION = r"\d+(\.\d+)+"
_VERSIONS = rf"({_VERSION}( +|$))*"
# A table's key columns, and what each column may hold.
_TABLES = {
    "builds": (
        ("torch", "variant"),
        {
            "torch": r"\d+\.\d+\.\d+",
            "variant": r"cu\d+",
            "cuda": r"\d+\.\d+",
            "pythons": _VERSIONS,
            "torchvision": _VERSIONS,
            "torchaudio": _VERSIONS,
            "companions_lack": _VERSIONS,
            "cudnn": _VERSIONS,
            "architectures": r"(\d+\.\d(\+PTX)?( +|$))*",
            "glibc": _VERSIONS,
            "on_pypi": "yes|no|",
        },
    ),
    "bases": (
        ("cuda", "os"),
        {"cuda": _VERSION, "os": r"[a-z]+[\d.]+", "flavors": r"[a-z\d -]*", "status": "listed|unconfirmed|deleted"},
    ),
    "drivers": (("cuda",), {"cuda": _VERSION, "full": r"[\d.]*", "minimum": r"[\d.]*"}),
    "gpus": (("name",), {"name": ".+", "capability": r"\d+\.\d"}),
    "systems": (("os",), {"os": r"[a-z]+[\d.]+", "glibc": _VERSION}),
}


@dataclass(frozen=True)
class Build:
    torch: str
    variant: str
    cuda: str
    pythons: tuple[str, ...] = ()
    torchvision: str = ""
    torchaudio: str = ""
    companions_lack: tuple[str, ...] = ()
    cudnn: str = ""
    architectures: tuple[str, ...] = ()
    glibc: str = ""
    on_pypi: bool = False
    known: bool = True

    def __str__(self) -> str:
        return f"{self.torch}+{self.variant}"

    def version_of(self, package: str) -> str:
        return {"torch": self.torch, "torchvision": self.torchvision, "torchaudio": self.torchaudio}[package]


@dataclass(frozen=True)
class Base:
    cuda: str
    os: str
    flavors: tuple[str, ...]
    status: str

    def tag(self, flavor: str) -> str | None:
        """NVIDIA spells the cuDNN flavors cudnn8-, cudnn9- or cudnn-, by release."""
        spelled = next((name for name in self.flavors if re.sub(r"^cudnn\d", "cudnn", name) == flavor), None)
        return f"nvidia/cuda:{self.cuda}-{spelled}-{self.os}" if spelled else None


@dataclass(frozen=True)
class Driver:
    """`full` has every feature of that CUDA. `minimum` runs it by minor-version compatibility."""

    full: str
    minimum: str


@dataclass(frozen=True, eq=False)
class Catalog:
    builds: tuple[Build, ...]
    bases: tuple[Base, ...]
    drivers: Mapping[str, Driver]
    gpus: Mapping[str, str]
    glibc: Mapping[str, str]

    @cached_property
    def by_release(self) -> dict[str, list[Build]]:
        releases: dict[str, list[Build]] = {}
        for build in self.builds:
            releases.setdefault(build.torch, []).append(build)
        return releases


@cache
def load_catalog(site_folder: Path | None = None) -> Catalog:
    """The shipped tables. Files of the same names in the site's folder add rows, or fill in and correct cells."""
    builds = [
        Build(
            torch=row["torch"],
            variant=row["variant"],
            cuda=row["cuda"],
            pythons=tuple(row["pythons"].split()),
            torchvision=row["torchvision"],
            torchaudio=row["torchaudio"],
            companions_lack=tuple(row["companions_lack"].split()),
            cudnn=row["cudnn"],
            architectures=tuple(row["architectures"].split()),
            glibc=row["glibc"],
            on_pypi=row["on_pypi"] == "yes",
        )
        for row in _rows("builds", site_folder)
    ]
    bases = [Base(r["cuda"], r["os"], tuple(r["flavors"].split()), r["status"]) for r in _rows("bases", site_folder)]
    return Catalog(
        builds=tuple(sorted(builds, key=lambda build: (numbers(build.torch), numbers(build.cuda)))),
        bases=tuple(sorted(bases, key=lambda base: (numbers(base.cuda), numbers(base.os)))),
        drivers={row["cuda"]: Driver(row["full"], row["minimum"]) for row in _rows("drivers", site_folder)},
        gpus={row["name"]: row["capability"] for row in _rows("gpus", site_folder)},
        glibc={row["os"]: row["glibc"] for row in _rows("systems", site_folder)},
    )


def _rows(table: str, site_folder: Path | None) -> list[dict[str, str]]:
    keys, columns = _TABLES[table]
    with (DATA / f"{table}.csv").open(encoding="utf-8") as stream:
        rows = {tuple(row[key] for key in keys): row for row in csv.DictReader(stream)}
    if site_folder and (path := site_folder / f"{table}.csv").exists():
        for place, cells in _site_rows(path, list(columns)):
            key = tuple(cells.get(name, "") for name in keys)
            rows[key] = rows.get(key, dict.fromkeys(columns, "")) | cells
            for name, pattern in columns.items():
                if not re.fullmatch(pattern, rows[key][name]):
                    fix = f"write it as {DATA / path.name} does"
                    raise InputError(f"{rows[key][name]!r} does not fit the column `{name}`", fix, place)
    return list(rows.values())


def _site_rows(path: Path, columns: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
    header: list[str] = []
    for place, cells in _csv_rows(path):
        if not header:
            header = [cell.lower() for cell in cells]
            if unknown := [name for name in header if name not in (*columns, "", "source", "notes", "comment")]:
                raise InputError(f"unknown column `{unknown[0]}`", "the columns are " + ",".join(columns), place)
        elif _SUMMARY.fullmatch(next(filter(None, cells))):
            continue
        elif any(cells[len(header) :]):
            raise InputError("the row has more cells than the header", "separate a cell's values with spaces", place)
        else:
            yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}


def _csv_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each row that is no comment, with its place. The header alone decides the delimiter."""
    lines = ["" if _COMMENT.match(line) else line for line in read_text(path).split("\n")]
    first = next((line for line in lines if line.strip(",;\t ")), "")
    reader = csv.reader(lines, delimiter=max(",;\t", key=first.count), skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield f"{display_path(path)}:{reader.line_num}", cells
    except csv.Error as error:
        place = f"{display_path(path)}:{reader.line_num}"
        raise InputError(f"this is not a CSV table: {error}", "look for a quote that is not closed", place) from error
