"""Collects the settings from their sources."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.yamltext import Node, read_yaml
from envbuild.settings.cluster import CLUSTER_SETTINGS, Cluster
from envbuild.settings.declaration import Setting
from envbuild.settings.folders import user_config_dir
from envbuild.settings.model import SETTINGS, Settings
from envbuild.settings.pip_config import pips_settings

SETTINGS_FILE = "envbuild.yaml"


def load_settings(**flags: str | None) -> Settings:
    """The site's settings. Keyword arguments are text, as typed after a flag, and override every other source."""
    nodes: dict[str, Node] = {}
    cluster_nodes: dict[str, Node] = {}
    for path in _settings_files():
        nodes |= _from_section(read_yaml(path), [*SETTINGS, "cluster"])
        if "cluster" in nodes:  # a later section overrides an earlier one setting by setting
            cluster_nodes |= _from_section(nodes.pop("cluster"), CLUSTER_SETTINGS)
    cluster_nodes |= _from_variables(CLUSTER_SETTINGS)
    nodes |= _from_variables(SETTINGS)
    nodes |= _from_flags(flags)
    if "index_url" not in nodes:  # pip's sources are followed all together, or a private package could be missed
        nodes = pips_settings() | nodes
    cluster = Cluster(**{name: CLUSTER_SETTINGS[name].read(node) for name, node in cluster_nodes.items()})
    return Settings(cluster=cluster, **{name: SETTINGS[name].read(node) for name, node in nodes.items()})


def _settings_files() -> list[Path]:
    """The files that exist: the user's, and then the current folder's, which overrides it."""
    paths = [folder / SETTINGS_FILE for folder in (user_config_dir(), Path.cwd()) if folder]
    return [path for path in paths if os.path.isfile(path)]


def _from_section(section: Node, known: Collection[str]) -> dict[str, Node]:
    return {name: node for name, node in section.fields(known).items() if not node.empty}


def _from_variables(settings: Mapping[str, Setting]) -> dict[str, Node]:
    nodes = {}
    for name, setting in settings.items():
        if value := os.environ.get(setting.variable):
            nodes[name] = Node(value, Path(setting.variable), line=0)
    return nodes


def _from_flags(flags: Mapping[str, str | None]) -> dict[str, Node]:
    nodes = {}
    for name, value in flags.items():
        if name not in SETTINGS:
            raise InputError(f"unknown setting `{name}`", "the settings are " + ", ".join(SETTINGS))
        if value:
            nodes[name] = Node(value, Path(SETTINGS[name].flag), line=0)
    return nodes
