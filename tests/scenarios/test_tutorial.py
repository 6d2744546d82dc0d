"""Runs the commands of docs/tutorial.md, and holds the output that it shows against what they print."""

import json
import re

import pytest

from scripts.private_engine import DEV_CACHE, remove_tree, wait_until
from tests.rig.gpu_host import ON_TWO_CARDS
from tests.rig.site import ROOT, Site
from tests.rig.slurm import slurm_cluster

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
REGISTRY = "registry.example.com"
PASSED = "passed: every check held, those on the GPU included"


def steps():
    """Each command, with the lines that the page shows under it."""
    console = "".join(re.findall(r"```console\n(.*?)```", TUTORIAL, re.DOTALL))
    for step in re.split(r"^\$ ", console, flags=re.MULTILINE)[1:]:
        command, *shown = step.splitlines()
        yield command, [line for line in shown if line != "..."]


def comparable(line):
    """Without what differs from run to run: hashes, Python's patch release, counts, and the widths of columns."""
    line = re.sub(r"^passed: no check failed.*\(gpu\d:compile.*", PASSED, line)  # Triton needs a real driver
    return " ".join(re.sub(r"[0-9a-f]{12,}|(?<=3\.11)\.\d+|\d+(?= checks)", "#", line).split())


@pytest.mark.usefixtures("real_2")  # it has the same stack, so the engine loads that once
def test_the_tutorial(engine, gpu_host, docker, hub, scratch, quick_apptainer):
    site = Site(scratch / "tutorial", **engine, **quick_apptainer, ENVBUILD_CACHE_DIR=str(DEV_CACHE / "store"))
    for name, language in {"pyproject.toml": "toml", "src/lab/train.py": "python"}.items():
        site.write(name, re.search(rf"```{language}\n(.*?)```", TUTORIAL, re.DOTALL)[1])
    missing, builds = [], []
    with slurm_cluster(scratch / "tutorial-slurm") as login_node:
        for command, shown in steps():
            is_job = command.startswith("envbuild job")
            prefix = login_node if is_job else []
            printed = site.shell(*prefix, "bash", "-c", command.replace(REGISTRY, hub) + " 2>&1").out
            printed = printed.replace(hub, REGISTRY)
            print(f"$ {command}\n{printed}")
            lines = {comparable(line) for line in printed.splitlines()}
            missing += [line for line in shown if comparable(line) not in lines]
            if command.startswith("envbuild build"):
                builds.append(printed)
                gpu_host.has(cards=1)  # the page shows the checks of the first build only
            if is_job:
                wait_until(lambda: not site.shell(*login_node, "squeue", "-h").out, "the job to end", 600)
    remove_tree(site.folder)  # its SIF takes 4 GB
    assert missing == []
    image_id = re.search(r"^train: .* \((\w+)\)$", builds[0], re.MULTILINE)[1]
    reports = [json.loads(path.read_text()) for path in DEV_CACHE.glob(f"store/reports/{image_id}*/passed-*.json")]
    passed = {check["name"] for report in reports for check in report["checks"] if check["status"] == "pass"}
    assert set(ON_TWO_CARDS) <= passed
