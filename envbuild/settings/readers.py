"""How the text of each setting is checked and converted."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from envbuild.common.urls import encode_login, is_url, is_well_formed
from envbuild.common.yamltext import Node


def _base_url(node: Node) -> str:
    """A URL that paths are added to, so without a final slash."""
    return _url(node).rstrip("/")


def _url(node: Node) -> str:
    """A URL as typed, or a folder as a file:// URL."""
    text = encode_login(node.text())
    if text.startswith(("/", ".", "~")):
        return node.path().as_uri()
    if not is_url(text) or not is_well_formed(text):
        node.refuse("expected a URL", "write it as https://HOST[:PORT]/PATH, or with http:// or file://")
    return text


def _urls_or_folders(node: Node) -> tuple[str, ...]:
    """A list of URLs. As in pip's own lists, an entry with no colon is a folder."""
    urls = []
    for item in node.split(r"\s+"):
        is_folder = ":" not in item.text()
        urls.append(item.path().as_uri() if is_folder else _url(item))
    return tuple(urls)


def _existing_path(node: Node) -> Path:
    if not node.path().exists():
        node.refuse(f"{node.path()} does not exist", "correct the path")
    return node.path()


def _registry(node: Node) -> str:
    """HOST[:PORT][/PREFIX], without a scheme."""
    pattern = r"(https?://)?[\w.-]+(:\d+)?(/[a-z0-9._-]+)*/?"
    text = node.matching(pattern, "a registry", "write HOST[:PORT][/PREFIX], and log in with `docker login`")
    return text.split("://")[-1].rstrip("/")


READERS: dict[str, Callable[[Node], Any]] = {
    "cache_dir": Node.path,
    "catalog_dir": _existing_path,
    "index_url": _base_url,
    "extra_index_urls": _urls_or_folders,
    "extra_find_links": _urls_or_folders,
    "no_index": Node.boolean,
    "torch_index_url": _base_url,
    "conda_url": _base_url,
    "registry_mirror": _registry,
    "apt_mirror": _base_url,
    "apt_snapshot": lambda node: node.matching(r"\d{8}T\d{6}Z", "a snapshot time", "write it as 20260131T000000Z"),
    "mirrors": lambda node: {prefix.rstrip("/"): _base_url(url) for prefix, url in node.mapping().items()},
    "rekor_url": _base_url,
    "ca_bundle": _existing_path,
    "insecure_registries": lambda node: tuple(_registry(item) for item in node.split(r"[,\s]+")),
    "builder": lambda node: node.one_of(("auto", "buildkit", "classic", "direct")),
    "build_network": lambda node: node.matching(r"[\w.-]+", "a network name", "write `host`, `none` or `default`"),
    "compression": lambda node: node.one_of(("gzip", "zstd")),
    "check_timeout": Node.count,
    "network_timeout": Node.count,
}
