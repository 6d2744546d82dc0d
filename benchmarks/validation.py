"""What judging every package adds to a validation. Prints a Markdown table."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.startup import ENVBUILD
from envbuild.common import layout
from scripts.private_engine import DEV_CACHE, docker_config, import_base, private_engine, private_registry, remove_tree

THREE_LINES = "torch: 2.4.1\ncuda: 12.1\npython: 3.11\n"
MANY_PACKAGES = Path(__file__).parents[1] / "tests/data/healthy/current.yaml"
_RUNS = 3
# Small, and needed by none of the many. One is added in each run. The last brings a command.
MORE_PACKAGES = ("humanize", "inflection", "semver")
_PROBE = f"""
import json, sys
sys.path.insert(0, "{layout.HOME}")
from probe.checks import every_package
from probe.runner import suite
if sys.argv[1] == "without":
    suite.Survey.__init__ = lambda *arguments: None
    every_package.PackageChecks.__init__ = every_package.PackageChecks.run = lambda *arguments: None
suite.run_suite(json.load(open("{layout.HOME}/expected.json")), gpu=False, quick=False, timeout=300)
"""
# One module of each package, in a process of its own.
_ONE_BY_ONE = """
import subprocess, sys
for module in sys.argv[1:]:
    subprocess.run([sys.executable, "-c", f"import {module}"], check=True)
"""


def _seconds(*command: str | Path, runs: int) -> float:
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def _in_image(image: str, code: str, *arguments: str, runs: int = _RUNS) -> float:
    python = ("docker", "run", "--rm", "--network=none", "--entrypoint=python", image)
    return _seconds(*python, "-c", code, *arguments, runs=runs)


def _build(profile: Path, text: str) -> tuple[str, list[str]]:
    """The image's name, and the first module of each package that its validation imported."""
    profile.write_text(text)
    (report,) = json.loads(subprocess.check_output([ENVBUILD, "build", profile, "--no-gpu", "--json"]))
    details = [check["detail"] for check in report["checks"] if check["name"].startswith("import:")]
    return report["image"], [detail.split()[2].strip(",;") for detail in details if "; imported " in detail]


def _one_more_package(profile: Path, base: str) -> list[float]:
    """For each package, the time of `lock` and `build`, validation included."""
    times, text = [], MANY_PACKAGES.read_text()
    for name in MORE_PACKAGES:
        text += f"  - {name}\n"
        profile.write_text(f"{text}base: {base}\n")
        started = time.perf_counter()
        subprocess.run([ENVBUILD, "lock", profile], check=True, capture_output=True)
        subprocess.run([ENVBUILD, "build", profile, "--no-gpu"], check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return times


def measure(folder: Path, base: str) -> None:
    small, _ = _build(folder / "small.yaml", f"{THREE_LINES}base: {base}\n")
    with_checks, without = _in_image(small, _PROBE, "with"), _in_image(small, _PROBE, "without")
    subprocess.run(["docker", "system", "prune", "--all", "--force"], check=True, capture_output=True)  # for the disk
    large, modules = _build(folder / "large.yaml", f"{MANY_PACKAGES.read_text()}base: {base}\n")
    whole = _seconds(ENVBUILD, "validate", folder / "large.yaml", "--no-gpu", runs=1)
    one_by_one = _in_image(large, _ONE_BY_ONE, *modules, runs=1)
    more = _one_more_package(folder / "large.yaml", base)
    print("| case | envbuild | against | result | target |\n|---|---|---|---|---|")
    print(
        f"| a three-line profile | {with_checks:.1f} s | without the package checks, {without:.1f} s "
        f"| {with_checks - without:.1f} s more | 5 s more |"
    )
    print(
        f"| {len(modules)} packages | {whole:.0f} s | importing them one by one, {one_by_one:.0f} s "
        f"| {whole / one_by_one:.2f} times | 2 times |"
    )
    for name, seconds in zip(MORE_PACKAGES, more, strict=True):
        print(
            f"| {name} added there, locked, built and validated | {seconds:.1f} s | validating it whole, {whole:.0f} s "
            f"| {seconds / whole:.2f} times | 0.15 times |"
        )


def main() -> None:
    folder = Path(tempfile.mkdtemp(prefix="envbuild-bench-", dir="/var/tmp"))
    with ExitStack() as running:
        running.callback(remove_tree, folder)
        host = running.enter_context(private_engine(folder / "engine"))
        base = f"{running.enter_context(private_registry(folder / 'registry'))}/base:1"
        os.environ.update(DOCKER_HOST=host, DOCKER_CONFIG=str(docker_config(folder / "docker")))
        os.environ.update(ENVBUILD_CACHE_DIR=str(DEV_CACHE / "store"), ENVBUILD_BUILD_NETWORK="host")
        import_base(host, base)
        subprocess.run(["docker", "push", base], check=True, capture_output=True)
        measure(folder, base)


if __name__ == "__main__":
    main()
