"""Where pip would look for packages on this host."""

import configparser
import os
import sys
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.yamltext import Node

_SETTING_OF_PIP_OPTION = {
    "index-url": "index_url",
    "extra-index-url": "extra_index_urls",
    "find-links": "extra_find_links",
    "no-index": "no_index",
}


def pips_settings() -> dict[str, Node]:
    """The options that name sources, as settings. They come from pip's files and then from its variables."""
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(_files(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise InputError(
            "pip's configuration file cannot be read", "run `pip config debug` to find the file"
        ) from error
    options: dict[str, str] = {}
    for section in ("global", "install"):
        if parser.has_section(section):
            options |= {key.replace("_", "-"): value for key, value in parser.items(section) if value}
    nodes = {}
    for option, setting in _SETTING_OF_PIP_OPTION.items():
        if value := os.environ.get("PIP_" + option.upper().replace("-", "_")) or options.get(option):
            nodes[setting] = Node(value, Path(f"pip's {option}"), line=0)
    return nodes


def _files() -> list[str]:
    """pip's configuration files, in pip's order: a later file overrides an earlier one."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    shared = [f"{folder}/pip" for folder in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    own = ["~/.pip", "~/Library/Application Support/pip", f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/pip"]
    if os.path.exists(named):  # pip then skips the user's files
        own = []
    folders = [*shared, "/etc", *own, sys.prefix]
    return [*(os.path.expanduser(Path(folder, "pip.conf")) for folder in folders), named]
