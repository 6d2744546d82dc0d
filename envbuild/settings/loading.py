"""Collects the settings from their sources."""

import os
from collections.abc import Mapping
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.yamltext import Node, read_yaml
from envbuild.settings.cluster import read_cluster
from envbuild.settings.folders import user_config_dir
from envbuild.settings.model import Settings
from envbuild.settings.pip_config import pip_sources
from envbuild.settings.readers import READERS

SETTINGS_FILE = "envbuild.yaml"
_SETTING_OF_PIP_OPTION = {
    "index-url": "index_url",
    "extra-index-url": "extra_index_urls",
    "find-links": "extra_find_links",
    "no-index": "no_index",
}


def load_settings(**flags: str | None) -> Settings:
    """The site's settings. Keyword arguments are text, as typed after a flag, and override every other source."""
    nodes: dict[str, Node] = {}
    cluster_sections: list[Node] = []
    for path in _settings_files():
        nodes |= _from_file(path)
        if "cluster" in nodes:
            cluster_sections.append(nodes.pop("cluster"))
    nodes |= _from_variables()
    nodes |= _from_flags(flags)
    if "index_url" not in nodes:
        nodes = _from_pip() | nodes
    cluster = read_cluster(cluster_sections)
    values = {key: READERS[key](node) for key, node in nodes.items()}
    return Settings(cluster=cluster, **values)


def _settings_files() -> list[Path]:
    """The files that exist: the user's, and then the current folder's, which overrides it."""
    paths = [folder / SETTINGS_FILE for folder in (user_config_dir(), Path.cwd()) if folder]
    return [path for path in paths if os.path.isfile(path)]


def _from_file(path: Path) -> dict[str, Node]:
    fields = read_yaml(path).fields([*READERS, "cluster"])
    return {key: node for key, node in fields.items() if not node.empty}


def _from_variables() -> dict[str, Node]:
    nodes = {}
    for key in READERS:
        variable = f"ENVBUILD_{key.upper()}"
        if value := os.environ.get(variable):
            nodes[key] = Node(value, Path(variable), line=0)
    return nodes


def _from_flags(flags: Mapping[str, str | None]) -> dict[str, Node]:
    nodes = {}
    for key, value in flags.items():
        if key not in READERS:
            raise InputError(f"unknown setting `{key}`", "the settings are " + ", ".join(READERS))
        if value:
            nodes[key] = Node(value, Path("--" + key.replace("_", "-")), line=0)
    return nodes


def _from_pip() -> dict[str, Node]:
    """pip's sources as settings. They are followed all together, or a private package could be missed."""
    return {
        _SETTING_OF_PIP_OPTION[option]: Node(value, Path(f"pip's {option}"), line=0)
        for option, value in pip_sources().items()
    }
