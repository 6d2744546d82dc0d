"""Where things come from at this site: flag, then ENVBUILD_* variable, then ./envbuild.yaml, then the user's file."""

import configparser
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from envbuild.errors import InputError
from envbuild.hpc.cluster import Cluster, read_cluster
from envbuild.urls import is_url
from envbuild.yamltext import Node, read_yaml

SETTINGS_FILE = "envbuild.yaml"
TORCH_INDEX = "https://download.pytorch.org/whl"


@dataclass(frozen=True)
class Settings:
    """An empty address means the public one."""

    cache_dir: Path = field(default_factory=lambda: platformdirs.user_cache_path("envbuild"))
    catalog_dir: Path | None = None
    index_url: str = field(default="", repr=False)
    torch_index_url: str = field(default=TORCH_INDEX, repr=False)
    conda_url: str = field(default="", repr=False)
    registry_mirror: str = ""
    apt_mirror: str = field(default="", repr=False)
    apt_snapshot: str = ""
    mirrors: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_bundle: Path | None = None
    insecure_registries: tuple[str, ...] = ()
    builder: str = "auto"
    build_network: str = ""
    compression: str = "gzip"
    check_timeout: int = 300
    network_timeout: int = 120
    cluster: Cluster = field(default_factory=Cluster)


def _url(node: Node) -> str:
    text = node.text()
    if text.startswith(("/", ".", "~")):
        return node.path().as_uri()
    if not is_url(text):
        node.refuse("expected a URL", "start it with https://, http:// or file://")
    return text.rstrip("/")


def _existing(node: Node) -> Path:
    if not node.path().exists():
        node.refuse(f"{node.path()} does not exist", "correct the path")
    return node.path()


def _registry(node: Node) -> str:
    pattern = r"(https?://)?[\w.-]+(:\d+)?(/[a-z0-9._-]+)*/?"
    text = node.matching(pattern, "a registry", "write HOST[:PORT][/PREFIX], and log in with `docker login`")
    return text.split("://")[-1].rstrip("/")


_READERS: dict[str, Callable[[Node], Any]] = {
    "cache_dir": Node.path,
    "catalog_dir": _existing,
    "index_url": _url,
    "torch_index_url": _url,
    "conda_url": _url,
    "registry_mirror": _registry,
    "apt_mirror": _url,
    "apt_snapshot": lambda node: node.matching(r"\d{8}T\d{6}Z", "a snapshot time", "write it as 20260131T000000Z"),
    "mirrors": lambda node: {prefix.rstrip("/"): _url(url) for prefix, url in node.mapping().items()},
    "ca_bundle": _existing,
    "insecure_registries": lambda node: tuple(_registry(item) for item in node.split(r"[,\s]+")),
    "builder": lambda node: node.one_of(("auto", "buildkit", "classic")),
    "build_network": lambda node: node.matching(r"[\w.-]+", "a network name", "write `host`, `none` or `default`"),
    "compression": lambda node: node.one_of(("gzip", "zstd")),
    "check_timeout": Node.count,
    "network_timeout": Node.count,
}


def load_settings(**flags: str | None) -> Settings:
    """The site's settings. Keyword arguments are text, as typed after a flag, and come first."""
    nodes: dict[str, Node] = {}
    cluster: list[Node] = []
    for path in (platformdirs.user_config_path("envbuild") / SETTINGS_FILE, Path.cwd() / SETTINGS_FILE):
        if path.is_file():
            nodes |= {k: node for k, node in read_yaml(path).fields([*_READERS, "cluster"]).items() if not node.empty}
            if "cluster" in nodes:
                cluster.append(nodes.pop("cluster"))
    for key in _READERS:
        variable = f"ENVBUILD_{key.upper()}"
        if value := os.environ.get(variable):
            nodes[key] = Node(value, Path(variable), 0)
    for key, value in flags.items():
        if key not in _READERS:
            raise InputError(f"unknown setting `{key}`", "the settings are " + ", ".join(_READERS))
        if value:
            nodes[key] = Node(value, Path("--" + key.replace("_", "-")), 0)
    if "index_url" not in nodes and (pip_index := _pip_index()):
        nodes["index_url"] = Node(pip_index, Path("pip's index-url"), 0)
    return Settings(cluster=read_cluster(cluster), **{key: _READERS[key](node) for key, node in nodes.items()})


def _pip_index() -> str:
    if index := os.environ.get("PIP_INDEX_URL"):
        return index
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return ""
    shared = [Path(folder, "pip") for folder in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    own = [Path.home() / ".pip", Path.home() / ".config/pip", platformdirs.user_config_path("pip")]
    files = [folder / "pip.conf" for folder in (*shared, Path("/etc"), *own, Path(sys.prefix))]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([*files, named], encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise InputError("pip's configuration file cannot be read", "run `pip config debug` to find it") from error
    found = (parser.get(part, key, fallback="") for part in ("install", "global") for key in ("index-url", "index_url"))
    return next(filter(None, found), "")
