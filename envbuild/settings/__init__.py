"""Where things come from at this site: flag, then ENVBUILD_* variable, then ./envbuild.yaml, then the user's file."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from envbuild.common.errors import HostError, InputError
from envbuild.common.masking import remember_credentials
from envbuild.common.urls import encode_login, is_url, is_well_formed
from envbuild.common.yamltext import Node, read_yaml
from envbuild.settings.cluster import Cluster, read_cluster
from envbuild.settings.parts import TORCH_INDEX, Indexes, Network
from envbuild.settings.pip_config import pip_sources

SETTINGS_FILE = "envbuild.yaml"


def _user_folder(find: Callable[[str], Path]) -> Path | None:
    """None for a user with no HOME and no passwd entry, as in many containers."""
    try:
        folder = find("envbuild")
    except RuntimeError:
        return None
    return folder if folder.is_absolute() else None


def _default_cache_dir() -> Path:
    if folder := _user_folder(platformdirs.user_cache_path):
        return folder
    folder = Path(os.environ.get("TMPDIR") or "/tmp", f"envbuild-cache-{os.getuid()}")
    with suppress(OSError):  # commands that need no store go on, and the others say what is wrong
        folder.mkdir(mode=0o700)
    if os.path.lexists(folder) and folder.lstat().st_uid != os.getuid():
        raise HostError(f"you have no home folder, and {folder} is another user's", "set HOME or ENVBUILD_CACHE_DIR")
    return folder


@dataclass(frozen=True)
class Settings:
    """An empty address means the public one."""

    cache_dir: Path = field(default_factory=_default_cache_dir)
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
    extra_index_urls: tuple[str, ...] = field(default=(), repr=False)
    extra_find_links: tuple[str, ...] = field(default=(), repr=False)
    no_index: bool = False

    def __post_init__(self) -> None:
        urls = [self.index_url, self.torch_index_url, self.conda_url, self.apt_mirror, *self.mirrors.values()]
        for url in (*urls, *self.extra_index_urls, *self.extra_find_links):
            remember_credentials(url)

    @property
    def network(self) -> Network:
        return Network(
            self.network_timeout, self.ca_bundle, self.mirrors, self.insecure_registries, self.registry_mirror
        )

    @property
    def indexes(self) -> Indexes:
        return Indexes(
            index_url=self.index_url,
            torch_index_url=self.torch_index_url,
            conda_url=self.conda_url,
            extra_index_urls=self.extra_index_urls,
            extra_find_links=self.extra_find_links,
            no_index=self.no_index,
        )


def _url(node: Node) -> str:
    return _page(node).rstrip("/")


def _page(node: Node) -> str:
    text = encode_login(node.text())
    if text.startswith(("/", ".", "~")):
        return node.path().as_uri()
    if not is_url(text) or not is_well_formed(text):
        node.refuse("expected a URL", "write it as https://HOST[:PORT]/PATH, or with http:// or file://")
    return text


def _pages(node: Node) -> tuple[str, ...]:
    """URLs or folders, as pip's own lists have them."""
    return tuple(_page(item) if ":" in item.text() else item.path().as_uri() for item in node.split(r"\s+"))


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
    "extra_index_urls": _pages,
    "extra_find_links": _pages,
    "no_index": Node.boolean,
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
    for folder in filter(None, [_user_folder(platformdirs.user_config_path), Path.cwd()]):
        path = folder / SETTINGS_FILE
        if os.path.isfile(path):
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
    if "index_url" not in nodes:
        nodes = _from_pip() | nodes
    return Settings(cluster=read_cluster(cluster), **{key: _READERS[key](node) for key, node in nodes.items()})


def _from_pip() -> dict[str, Node]:
    """pip's sources as settings. They are followed all together, or a private package could be missed."""
    names = {"index-url": "index_url", "extra-index-url": "extra_index_urls", "find-links": "extra_find_links"}
    found = pip_sources()
    return {names.get(option, "no_index"): Node(value, Path(f"pip's {option}"), 0) for option, value in found.items()}
