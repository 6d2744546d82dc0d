"""The `cluster` section of the site's settings."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbuild.common.yamltext import Node


@dataclass(frozen=True)
class Cluster:
    account: str = ""
    partition: str = ""
    qos: str = ""
    constraint: str = ""
    time: str = ""
    memory: str = ""
    cpus_per_gpu: int = 0
    gpu_flag: str = "gres"
    gpu_type: str = ""
    runtime: str = ""
    modules: tuple[str, ...] = ()
    binds: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    forward: tuple[str, ...] = ()
    directives: tuple[str, ...] = ()
    cache_dir: str = ""
    head_suffix: str = ""


VARIABLE_NAME = r"[A-Za-z_]\w*"


def _word(node: Node) -> str:
    return node.matching(r"[\w.,:&|*@/+\[\]()-]+", "a name that Slurm takes", "remove the spaces and quotes")


def _time(node: Node) -> str:
    return node.matching(r"(\d+-)?\d+(:\d\d?){0,2}", "a Slurm time limit", "write it as 90, 12:00:00 or 2-00:00:00")


def _directive(node: Node) -> str:
    return node.matching(r"-[^\n\r]+", "an sbatch option", "write one option an entry, such as --exclusive")


def _variable(name: str, node: Node, pattern: str = VARIABLE_NAME) -> str:
    return Node(name, node.file, node.line).matching(pattern, "a variable's name", "use letters, digits and _")


READERS: dict[str, Callable[[Node], Any]] = {
    "account": _word,
    "partition": _word,
    "qos": _word,
    "constraint": _word,
    "time": _time,
    "memory": lambda node: node.matching(r"\d+[KMGTkmgt]?[Bb]?", "an amount of memory", "write it as 64G"),
    "cpus_per_gpu": Node.count,
    "gpu_flag": lambda node: node.one_of(("gres", "gpus-per-node", "gpus-per-task", "none")),
    "gpu_type": _word,
    "runtime": Node.text,
    "modules": lambda node: tuple(item.text() for item in node.split(r"\s+")),
    "binds": lambda node: tuple(item.text() for item in node.items()),
    "env": lambda node: {_variable(name, value): value.raw() for name, value in node.mapping().items()},
    "forward": lambda node: tuple(_variable(n.text(), n, VARIABLE_NAME + r"\*?") for n in node.split(r"[,\s]+")),
    "directives": lambda node: tuple(_directive(item) for item in node.items()),
    "cache_dir": Node.text,
    "head_suffix": _word,
}


def read_cluster(sections: list[Node]) -> Cluster:
    """Later sections override earlier ones key by key, and ENVBUILD_CLUSTER_* variables override both."""
    nodes = {key: node for section in sections for key, node in section.fields(READERS).items() if not node.empty}
    for key in READERS:
        variable = f"ENVBUILD_CLUSTER_{key.upper()}"
        if value := os.environ.get(variable):
            nodes[key] = Node(value, Path(variable), 0)
    return Cluster(**{key: READERS[key](node) for key, node in nodes.items()})
