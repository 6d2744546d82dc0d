"""envbuild against a hand-written Dockerfile, on one private engine. Prints a Markdown table."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks import workload
from benchmarks.startup import ENVBUILD, startup_rows
from envbuild.common.files import human_size
from envbuild.store.pruning import size_of
from scripts.private_engine import client, docker_config, import_base, private_engine, private_registry, remove_tree


@dataclass(frozen=True)
class Run:
    seconds: float
    validation: float
    peak_bytes: int


def timed(folder: Path, *command: str) -> Run:
    """What follows envbuild's `validating` line is counted apart. The peak is the largest process of the tree."""
    os.sync()
    started, validating, log = time.perf_counter(), None, []
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    for line in process.stdout or ():
        log.append(line)
        validating = time.perf_counter() if line.startswith("validating") else validating
        if command[0] == ENVBUILD and not line.startswith(" "):
            print(f"  {time.perf_counter() - started:6.1f} s  {line.rstrip()[:100]}", file=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    ended = time.perf_counter()
    if status:
        raise click.ClickException(f"{' '.join(command)} failed:\n{''.join(log[-30:])}")
    print(f"{ended - started:8.1f} s  {' '.join(command)}", file=sys.stderr)
    return Run((validating or ended) - started, ended - (validating or ended), usage.ru_maxrss * 1024)


def by_hand(folder: Path, registry: str, requirements: str) -> tuple[float, float]:
    (folder / "requirements.txt").write_text(requirements)
    build = timed(
        folder, "docker", "buildx", "build", "--provenance=false", "--network=host", f"--tag={registry}/by-hand", "."
    )
    return build.seconds, timed(folder, "docker", "push", f"{registry}/by-hand").seconds


def with_envbuild(folder: Path, registry: str, profile: str) -> tuple[float, Run, float]:
    (folder / "p.yaml").write_text(profile)
    lock = timed(folder, ENVBUILD, "lock", "p.yaml")
    build = timed(folder, ENVBUILD, "build", "p.yaml", "--no-gpu", "--tag=ours:latest")
    return (
        lock.seconds,
        build,
        timed(folder, ENVBUILD, "push", "p.yaml", "--allow-unverified", f"--to={registry}/ours").seconds,
    )


def measure(folder: Path, host: str, registry: str) -> None:
    api, base = client(host), f"{registry}/base:1"
    import_base(host, base)
    timed(folder, "docker", "push", base)
    (ours := folder / "ours").mkdir()
    (theirs := folder / "by-hand").mkdir()
    with workload.loopback_index(folder / "index", base) as index:
        os.environ.update(
            ENVBUILD_INDEX_URL=index, ENVBUILD_CACHE_DIR=str(folder / "cache"), ENVBUILD_BUILD_NETWORK="host"
        )
        lock, cold, push = with_envbuild(ours, registry, workload.profile(base))
        image, uploaded = api.inspect_image("ours"), size_of(folder / "registry/data")
        again = timed(ours, ENVBUILD, "build", "p.yaml", "--no-gpu", "--tag=ours:latest")
        same = api.inspect_image("ours")["Id"] == image["Id"]
        relock, rebuild, repush = with_envbuild(ours, registry, workload.profile(base, workload.EXTRA_PACKAGE))
        added = size_of(folder / "registry/data") - uploaded
        (ours / "second.yaml").write_text(workload.profile(base) + "apt: [hello]\n")
        timed(ours, ENVBUILD, "build", "second.yaml", "--no-gpu", "--tag=second:latest")
        (stack,) = (
            api.inspect_image(found["Id"])["RootFS"]["Layers"] for found in api.images("localhost/envbuild/stack")
        )
        shared = api.inspect_image("second")["RootFS"]["Layers"][: len(stack)] == stack

        (theirs / "Dockerfile").write_text(workload.BASELINE.format(base=base, index=index))
        first = by_hand(theirs, registry, workload.REQUIREMENTS)
        size = api.inspect_image(f"{registry}/by-hand")["Size"]
        second = by_hand(theirs, registry, workload.REQUIREMENTS + workload.EXTRA_PACKAGE)

    def row(
        name: str, own: tuple[float, ...], other: tuple[float, ...], limit: float
    ) -> tuple[str, str, str, float, float]:
        one, two = (" + ".join(f"{part:.{0 if part > 20 else 1}f}" for part in parts) + " s" for parts in (own, other))
        return name, one, two, sum(own) / sum(other), limit

    rows = [
        row("cold: lock + build + push", (lock, cold.seconds, push), first, 0.8),
        row("add one small package: lock + build + push", (relock, rebuild.seconds, repush), second, 0.04),
        ("uploaded for it, against the whole image", human_size(added), human_size(uploaded), added / uploaded, 0.01),
        row("nothing changed, against the cold build", (again.seconds,), first[:1], 0.03),
        ("image size", f"{image['Size'] / 1e6:,.0f} MB", f"{size / 1e6:,.0f} MB", image["Size"] / size, 1),
        ("peak memory of `build`, against 300 MB", human_size(cold.peak_bytes), "", cold.peak_bytes / 300e6, 1),
        *startup_rows(folder / "startup"),
    ]
    print(f"Docker {api.version()['Version']}, {api.info()['Driver']}, {os.cpu_count()} cores\n")
    print("| case | envbuild | baseline | ratio | target |\n|---|---|---|---|---|")
    for name, own, other, ratio, limit in rows:
        print(f"| {name} | {own} | {other} | {ratio:.3g} | {limit:g}{'' if ratio <= limit else ', missed'} |")
    print(f"\nSame ID when nothing changed: {same}. A second profile shares the stack: {shared}.")
    print(f"Validation without a GPU: {cold.validation:.0f} s.")


@click.command(help=__doc__)
@click.option(
    "--engine-path",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="A folder with another dockerd or containerd.",
)
@click.option("--containerd-store", is_flag=True, help="Use the containerd image store.")
def main(engine_path: tuple[Path, ...], containerd_store: bool) -> None:
    folder = Path(tempfile.mkdtemp(prefix="envbuild-bench-", dir="/var/tmp"))
    with ExitStack() as running:
        running.callback(remove_tree, folder)
        host = running.enter_context(private_engine(folder / "engine", engine_path, containerd_store))
        os.environ.update(DOCKER_HOST=host, DOCKER_CONFIG=str(docker_config(folder / "docker")))
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        measure(folder, host, running.enter_context(private_registry(folder / "registry")))


if __name__ == "__main__":
    main()
