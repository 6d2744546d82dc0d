"""Adds the cards of two public lists to envbuild/catalog/data/gpus.csv, and says what changed.

    python -m scripts.refresh_gpus PCI_IDS OPEN_GPU_KERNEL_MODULES [--write]

PCI_IDS is the file of Debian's pci.ids package. It names each device's chip, and the chip gives the capability. The
other is a checkout of NVIDIA's open kernel modules, which has the names that nvidia-smi prints, from Turing on.

Rows from other sources stay as they are. It also writes every name of those lists to tests/data/gpu_names.csv.
"""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from envbuild.catalog import DATA
from envbuild.catalog.gpus import VIRTUAL_SHARE, normalise
from envbuild.common.platform import LINUX_ARM64
from envbuild.common.versions import numbers

TABLE = DATA / "gpus.csv"
NAMES = Path(__file__).parents[1] / "tests/data/gpu_names.csv"
OF_NVIDIA, OF_PCI_IDS = "open-gpu-kernel-modules", "pci.ids"
# The first pattern that matches a chip's name counts.
CAPABILITIES = {
    "GF1[01]0": "2.0",
    "GF1": "2.1",
    "GK10": "3.0",
    "GK(110|180|208)": "3.5",
    "GK210": "3.7",
    "GM10": "5.0",
    "GM20": "5.2",
    "GP100": "6.0",
    "GP10": "6.1",
    "GV100": "7.0",
    "TU1": "7.5",
    "GA100": "8.0",
    "GA10": "8.6",
    "AD10": "8.9",
    "GH100": "9.0",
    "GB10[02]": "10.0",
    "GB11[02]": "10.3",
    "GR10": "10.7",
    "GB10B": "11.0",
    "GB20B": "12.1",
    r"GB20\d": "12.0",
}
_IN_ARM_MACHINES = re.compile(r"\b(GH200|GB200|GB300|GB10|T4G|Jetson|N1X)L?\b")
_NOT_A_PRODUCT = re.compile(
    r"NVSwitch|Reserved|Initial|Generic|Tegra|Graphics Device|FAKE|30x0|\bSKU|\bINT|\bES[AIP]?\b"
    r"|GTX 2080|Skinny|Faber|IceCube|Stella|USM|^(AC |G[KMP]\d|GH100|GEN3|N1\d|NB1|D1\d|Q12|EXK|TS4)"
)


class Device(NamedTuple):
    name: str
    capability: str
    source: str


def read_pci_ids(path: Path) -> Iterator[tuple[str, str, str]]:
    """The ID, the capability and the name of each of NVIDIA's devices whose chip is known. The name may be empty."""
    (section,) = re.findall(r"^10de .*\n((?:[\t#].*\n)+)", path.read_text("utf-8"), re.MULTILINE)
    for identifier, chip, name in re.findall(r"^\t(\w{4})  (\w+)[^\[\n]*(?:\[(.*)\])?$", section, re.MULTILINE):
        if known := [capability for pattern, capability in CAPABILITIES.items() if re.match(pattern, chip)]:
            yield identifier, known[0], name


def read_devices(pci_ids: Path, modules: Path) -> Iterator[Device]:
    """NVIDIA's own names come first."""
    listed = list(read_pci_ids(pci_ids))
    by_identifier = {identifier: capability for identifier, capability, _ in listed}
    products = re.findall(r"^\| (.*?) +\| ([0-9A-F]{4})\b", (modules / "README.md").read_text("utf-8"), re.MULTILINE)
    header = (modules / "src/nvidia/generated/g_nv_name_released.h").read_text("utf-8")
    for identifier, name in re.findall(r'\{ 0x(\w{4}),[^"]*"(.*)"', header):
        if VIRTUAL_SHARE.search(name):
            products.append((name, identifier))
    for name, identifier in products:
        if identifier.lower() not in by_identifier:
            raise click.ClickException(f"{pci_ids} lacks the chip of {name}; take a newer one")
        yield Device(name, by_identifier[identifier.lower()], OF_NVIDIA)
    for _, capability, names in listed:
        for name in _each_name(names):
            if not _NOT_A_PRODUCT.search(name):
                yield Device(name, capability, OF_PCI_IDS)


def _each_name(names: str) -> list[str]:
    """`A2 / A16` is two cards, but `RTX 2070 Mobile / Max-Q` is one. `RTX 2000 / 2000E Ada` names neither whole."""
    first, *others = re.split(r" ?/ ?", re.sub(r" \(.*\)", "", names))
    if not first or (others and re.match(r"\d+\w* [A-Z][a-z]", others[0])):
        return []
    return [first, *(name for name in others if re.match(r"[A-Za-z ]+\d{2,}( |$|M)", name) and normalise(name))]


def _short(name: str) -> str:
    """The name without the words that envbuild passes over anyway."""
    plain = VIRTUAL_SHARE.sub("", name)
    for start in range(len(plain)):
        if plain[start] in " -" and normalise(plain[:start]) == normalise(plain):
            plain = plain[:start]
            break
    return re.sub(r"^(NVIDIA )?(Ge[Ff]orce |Tesla |GRID (?=A))?", "", plain)


def merged(rows: list[dict[str, str]], devices: list[Device]) -> list[dict[str, str]]:
    by_name = {normalise(row["name"]): dict(row) for row in rows if row["source"] not in (OF_NVIDIA, OF_PCI_IDS)}
    for device in devices:
        row = by_name.get(normalise(device.name))
        is_before_kepler = numbers(device.capability) < (3,)
        if row is None and not is_before_kepler:
            platform = str(LINUX_ARM64) if _IN_ARM_MACHINES.search(device.name) else ""
            cells = {"name": _short(device.name), "capability": device.capability, "platform": platform}
            by_name[normalise(device.name)] = {**cells, "source": device.source}
        elif row and device.capability not in row["capability"].split():
            if row["source"] == device.source:
                row["capability"] = " ".join(sorted([*row["capability"].split(), device.capability], key=numbers))
            else:
                click.echo(f"{device.name} is {device.capability} in {device.source}; {row['capability']} stays")
    return sorted(by_name.values(), key=lambda row: (numbers(row["capability"].split()[-1]), row["name"]))


def _write(path: Path, rows: list[dict[str, str]]) -> None:
    with path.open("w", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


@click.command(help=__doc__)
@click.argument("pci_ids", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("modules", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--write", is_flag=True, help="Change the table.")
def main(pci_ids: Path, modules: Path, write: bool) -> None:
    before = list(csv.DictReader(TABLE.read_text("utf-8").splitlines()))
    # Fermi comes last, since it only shows which names are ambiguous.
    devices = sorted(dict.fromkeys(read_devices(pci_ids, modules)), key=lambda one: numbers(one.capability) < (3,))
    after = merged(before, devices)
    for row in after:
        if row not in before:
            click.echo(f"{row['name']}: {row['capability']}")
    if write:
        _write(TABLE, after)
        _write(NAMES, [device._asdict() for device in devices if numbers(device.capability) >= (3,)])


if __name__ == "__main__":
    main()
