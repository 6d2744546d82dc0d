"""From a team's signed base to a job that survives being requeued: real torch, cosign, Apptainer and Slurm."""

import json
import re
import shutil
import signal

import pytest

from envbuild.common import documents
from scripts.private_engine import remove_tree
from tests.rig.cluster import RESUMING, Cluster
from tests.rig.hosted import hosted_registry
from tests.rig.nvidia import gpu_report
from tests.rig.registries import auths
from tests.rig.slurm import slurm_cluster


def publish_signed_base(team, registry):
    team.shell("cosign", "generate-key-pair")
    staging, release = f"{registry}/whole/staging", f"{registry}/whole/base"
    built = team("build", "p.yaml", "--no-gpu", "--push", "--candidate", "--sign=cosign.key", "--to", staging, "--json")
    candidate = built.report["published"]["reference"]
    promote = ["promote", candidate, "--verify=cosign.pub", f"--to={release}"]

    forged = team.write("forged.json", documents.dump(gpu_report(built.report["image_id"])))
    team("promote", candidate, "--tag=unchecked", "--report", forged)  # whoever can push can attach a pass
    assert "none that is signed with that key" in team(*promote, status=1).err

    assert team("validate", candidate, "--attach", "--sign=cosign.key", "--json").report["verdict"] == "passed"
    assert team(*promote, "--json").report["passed_on"] == ["Stand-in A100"]
    return f"{release}:stable"


@pytest.mark.large
def test_a_signed_base_becomes_a_job_that_finishes_from_its_checkpoint(
    real_2, gpu_host, hub, trust, apptainer, scratch
):
    team = Cluster(scratch / "team", **(real_2.env | trust))
    for name in ("p.yaml", "p.lock"):
        shutil.copy(real_2.folder / name, team.folder)
    user = Cluster(scratch / "user", **apptainer)  # it has no engine
    with hosted_registry(hub, "GitLab") as (registry, _):
        team.env["DOCKER_AUTH_CONFIG"] = user.env["DOCKER_AUTH_CONFIG"] = auths(registry)
        user.write("p.yaml", f"from: {publish_signed_base(team, registry)}\npackages: [six]\n")
        user("export", "sif", "p.yaml", "-o", "train.sif")

    user.write("envbuild.yaml", "cluster:\n  env: {GLOO_SOCKET_IFNAME: lo}\n  memory: 4G\n")
    user.write("train.py", "import six\n" + RESUMING)
    with slurm_cluster(scratch / "whole") as user.inside:
        flags = ["--nodes=2", "--gpus=2", "--no-gpu-check", "--requeue", "--submit"]
        job = user("job", "train.sif", *flags, "--", "python", "train.py", prefix=user.inside).out.strip()
        user.wait_for_files("ready-*", 4)
        user.signal_tasks(job, signal.SIGUSR1)
        record, log = user.finished(job)

    first = json.loads((user.folder / f"envbuild-jobs/{job}.attempt-1.json").read_text())
    assert [(each["attempt"], each["exit_status"]) for each in (first, record)] == [(1, 0), (2, 0)], log
    assert (record["nodes"], len(record["network"])) == (["n1", "n2"], 2)
    starts = [int(step) for step in re.findall(r"starts at step (\d+)", log)]
    saved = starts[-1]
    assert saved > 0 and starts == [0] * 4 + [saved] * 4
    assert re.findall(r"finished at step (\d+)", log) == [str(saved + 10)] * 4
    remove_tree(user.folder)
