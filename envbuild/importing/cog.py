"""Reads a cog.yaml."""

import re
from pathlib import Path

from envbuild.common.versions import major_minor
from envbuild.common.yamltext import Node, read_yaml
from envbuild.importing.apt import read_apt_packages
from envbuild.importing.found import Found
from envbuild.importing.shell import read_shell
from envbuild.profile.readers import read_apt, read_python
from envbuild.project.requirements.requirements_file import read_lines, read_requirements


def read_cog(path: Path, found: Found) -> None:
    root = read_yaml(path)
    top = {key.lower().strip(): node for key, node in root.mapping().items()}
    if "build" not in top:
        root.refuse("this is not a cog.yaml: it has no `build`", "name another file, or the project's folder")
    for typed, node in top["build"].mapping().items():
        if not node.empty:
            _read_key(typed.lower().strip(), node, found)
    if others := [key for key in top if key != "build"]:
        found.notes.append(f"not carried over: Cog's {', '.join(others)}; `command` starts a server of your own")


def _read_key(key: str, node: Node, found: Found) -> None:
    if key == "python_version":
        found.state("python", major_minor(read_python(node)), node.place)
    elif key == "cuda" and re.fullmatch(r"\d+\.\d+(\.\d+)?", node.text()):
        found.hint("cuda", major_minor(node.text()), node.place)  # it chooses Cog's base, and not always its torch
    elif key == "python_packages":
        found.add_file(read_lines(node.items(), lenient=True))
    elif key == "python_requirements":
        found.add_file(read_requirements(node, lenient=True))
    elif key == "system_packages":
        read_apt_packages([node.with_value(name) for name in read_apt(node)], found)
    elif key in ("run", "pre_install"):
        for step in node.items():
            read_shell(step.mapping().get("command", step) if isinstance(step.value, dict) else step, found)
    elif key != "gpu":
        found.leave_out(node.with_value(key))
