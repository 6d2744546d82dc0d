"""What an image holds besides its locked packages, for its SBOM."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import subprocess
import sys

from .installed import read_distribution
from .outcomes import Json

_DPKG_FIELDS = "${db:Status-Status} ${Package} ${Version} ${Architecture} ${source:Package} ${source:Version}\\n"


def system_facts() -> Json:
    facts: Json = {"apt": {}, "apt_origins": {}}
    with contextlib.suppress(OSError), open("/etc/os-release") as stream:
        release = dict(re.findall(r'^(\w+)="?([^"\n]*)', stream.read(), re.MULTILINE))
        facts.update(system=release.get("ID", ""), system_version=release.get("VERSION_ID", ""))
    if shutil.which("dpkg-query"):
        listing = subprocess.run(["dpkg-query", "-W", "-f", _DPKG_FIELDS], stdout=subprocess.PIPE).stdout
        for line in listing.decode(errors="replace").splitlines():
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
    return [list(pair) for pair in sorted(found)]
