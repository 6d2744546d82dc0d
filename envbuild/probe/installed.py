"""The installed distributions. Python 3.7 has no importlib.metadata."""

from __future__ import annotations

import csv
import glob
import os
import re
import sys
from typing import NamedTuple


class Distribution(NamedTuple):
    version: str
    folder: str

    def files(self) -> list[str]:
        """Paths relative to site-packages."""
        with open(os.path.join(self.folder, "RECORD"), encoding="utf-8", newline="") as record:
            return [row[0] for row in csv.reader(record) if row]


def distributions() -> dict[str, Distribution]:
    """Each distribution by its canonical name. Of two with one name, the first on sys.path counts."""
    found: dict[str, Distribution] = {}
    for entry in sys.path:
        if entry.endswith("_vendor"):  # importing setuptools puts its private copies of other packages on sys.path
            continue
        for folder in sorted(glob.glob(os.path.join(glob.escape(entry), "*.*-info"))):
            fields = _header(folder)
            if "Name" in fields and "Version" in fields:
                name = re.sub(r"[-_.]+", "-", fields["Name"]).lower()
                found.setdefault(name, Distribution(fields["Version"], folder))
    return found


def _header(folder: str) -> dict[str, str]:
    """The first Name and the first Version in a distribution's metadata. Its description may hold others."""
    for name in ("METADATA", "PKG-INFO"):
        if os.path.isfile(os.path.join(folder, name)):
            with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as stream:
                return dict(reversed(re.findall(r"^(Name|Version): *(\S+)", stream.read(), re.MULTILINE)))
    return {}
