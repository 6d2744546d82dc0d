"""The `cluster` section of the site's settings."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbuild.common.errors import InputError
from envbuild.common.platform import PLATFORMS
from envbuild.common.yamltext import Node


@dataclass(frozen=True)
class Cluster:
    """What Slurm jobs at this site need. An empty value is left to Slurm."""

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
    network_libraries: tuple[str, ...] = ()
    tcp_fallback: str = "warn"
    platform: str = ""


_OTHER_RUNTIMES = ("enroot", "pyxis", "docker", "podman", "podman-hpc", "shifter", "sarus", "ch-run", "charliecloud")
VARIABLE_NAME = r"[A-Za-z_]\w*"


def _slurm_name(node: Node) -> str:
    return node.matching(r"[\w.,:&|*@/+\[\]()-]+", "a name that Slurm takes", "remove the spaces and quotes")


def _time(node: Node) -> str:
    return node.matching(r"(\d+-)?\d+(:\d\d?){0,2}", "a Slurm time limit", "write it as 90, 12:00:00 or 2-00:00:00")


def _directive(node: Node) -> str:
    return node.matching(r"-[^\n\r]+", "an sbatch option", "write one option an entry, such as --exclusive")


def _variable_name(node: Node, pattern: str = VARIABLE_NAME) -> str:
    return node.matching(pattern, "a variable's name", "use letters, digits and _")


def _env(node: Node) -> dict[str, str]:
    return {_variable_name(value.with_value(name)): value.raw() for name, value in node.mapping().items()}


def _forward(node: Node) -> tuple[str, ...]:
    """Names of variables. One that ends in * stands for all that begin so."""
    return tuple(_variable_name(item, VARIABLE_NAME + r"\*?") for item in node.split(r"[,\s]+"))


READERS: dict[str, Callable[[Node], Any]] = {
    "account": _slurm_name,
    "partition": _slurm_name,
    "qos": _slurm_name,
    "constraint": _slurm_name,
    "time": _time,
    "memory": lambda node: node.matching(r"\d+[KMGTkmgt]?[Bb]?", "an amount of memory", "write it as 64G"),
    "cpus_per_gpu": Node.count,
    "gpu_flag": lambda node: node.one_of(("gres", "gpus-per-node", "gpus-per-task", "none")),
    "gpu_type": _slurm_name,
    "runtime": Node.text,
    "modules": lambda node: tuple(item.text() for item in node.split(r"\s+")),
    "binds": lambda node: tuple(item.text() for item in node.items()),
    "env": _env,
    "forward": _forward,
    "directives": lambda node: tuple(_directive(item) for item in node.items()),
    "cache_dir": Node.text,
    "head_suffix": _slurm_name,
    "network_libraries": lambda node: tuple(item.text() for item in node.split(":")),
    "platform": lambda node: node.one_of(tuple(map(str, PLATFORMS))),
    "tcp_fallback": lambda node: node.one_of(("warn", "error", "allow")),
}


def require_known_runtime(runtime: str) -> None:
    """Any other name is taken for a site's own wrapper of Apptainer."""
    if os.path.basename(runtime).lower() in _OTHER_RUNTIMES:
        message = f"`runtime: {runtime}` is not supported: envbuild runs jobs with Apptainer or Singularity only"
        raise InputError(
            message, "name one of those two; or push the image, and start it with your site's own srun flags"
        )


def read_cluster(sections: list[Node]) -> Cluster:
    """Merge the `cluster` sections of the settings files.

    Later sections override earlier ones key by key, and ENVBUILD_CLUSTER_* variables override them all.
    """
    nodes: dict[str, Node] = {}
    for section in sections:
        nodes |= {key: node for key, node in section.fields(READERS).items() if not node.empty}
    for key in READERS:
        variable = f"ENVBUILD_CLUSTER_{key.upper()}"
        if value := os.environ.get(variable):
            nodes[key] = Node(value, Path(variable), line=0)
    return Cluster(**{key: READERS[key](node) for key, node in nodes.items()})
