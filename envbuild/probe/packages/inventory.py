"""What an image holds besides its locked packages, for its SBOM."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import sys

from ..outcomes import Json
from ..processes import listing_of
from .installed import canonical, read_distribution

_DPKG_FIELDS = "${db:Status-Status} ${Package} ${Version} ${Architecture} ${source:Package} ${source:Version}\\n"


def system_facts() -> Json:
    facts: Json = {"apt": {}, "apt_origins": {}}
    with contextlib.suppress(OSError), open("/etc/os-release") as stream:
        release = dict(re.findall(r'^(\w+)="?([^"\n]*)', stream.read(), re.MULTILINE))
        facts.update(system=release.get("ID", ""), system_version=release.get("VERSION_ID", ""))
    if shutil.which("dpkg-query"):
        for line in listing_of(["dpkg-query", "-W", "-f", _DPKG_FIELDS]).splitlines():
            status, name, version, *origin = line.split(" ")
            if status == "installed":
                facts["apt"][name] = version
                facts["apt_origins"][name] = origin
    return facts


def other_python_packages() -> list[list[str]]:
    """The name and version of each copy that a package carries inside itself, and of the system's own packages."""
    roots = [path for path in sys.path if os.path.basename(path) == "site-packages"]
    found = set()
    for root in (*roots, *glob.glob("/usr/lib/python3*"), *glob.glob("/usr/local/lib/python3*")):
        for folder, folders, files in os.walk(root):
            if folder in roots:
                continue
            for name in (*folders, *files):
                is_metadata = name.endswith((".dist-info", ".egg-info"))
                distribution = read_distribution(os.path.join(folder, name)) if is_metadata else None
                if distribution:
                    found.add((distribution.name, distribution.version))
                elif name.endswith(".cdx.json"):
                    found.update(_listed_in_sbom(os.path.join(folder, name)))
    return [list(pair) for pair in sorted(found)]


def _listed_in_sbom(path: str) -> list[tuple[str, str]]:
    """pip lists its copies of other packages in an SBOM, and keeps no metadata of theirs."""
    with contextlib.suppress(OSError), open(path, errors="replace") as stream:
        urls = re.findall(r'"purl":\s*"pkg:pypi/([\w.-]+)@([\w.!]+)', stream.read())
        return [(canonical(name), version) for name, version in urls]
    return []
