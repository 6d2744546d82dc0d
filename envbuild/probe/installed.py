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
    found: dict[str, Distribution] = {}
    # Importing setuptools puts its private copies of other packages on sys.path.
    for entry in (entry for entry in sys.path if not entry.endswith("_vendor")):
        for folder in sorted(glob.glob(os.path.join(glob.escape(entry), "*.*-info"))):
            fields = _header(folder)
            if "Name" in fields and "Version" in fields:
                found.setdefault(
                    re.sub(r"[-_.]+", "-", fields["Name"]).lower(), Distribution(fields["Version"], folder)
                )
    return found


def _header(folder: str) -> dict[str, str]:
    for name in ("METADATA", "PKG-INFO"):
        if os.path.isfile(os.path.join(folder, name)):
            with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as stream:
                return dict(reversed(re.findall(r"^(Name|Version): *(\S+)", stream.read(), re.MULTILINE)))
    return {}
