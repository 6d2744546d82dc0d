import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from envbuild import InputError
from envbuild.apptainer.record import Sif, SifRecord
from envbuild.jobs.job import Job
from envbuild.jobs.launchers import Way, launch_of
from envbuild.jobs.script import job_script
from envbuild.settings.cluster import Cluster

SIF = Sif(Path("/shared/a.sif"), SifRecord("a", "0" * 64, lock_hash="1", torch="2.4.1"))


def directives(job, **cluster):
    return set(re.findall(r"^#SBATCH (.*)", job_script(job, SIF, Cluster(**cluster)), re.MULTILINE))


@pytest.mark.parametrize(
    ("cluster", "wanted"),
    [
        ({}, {"--gres=gpu:2"}),
        ({"gpu_type": "a100"}, {"--gres=gpu:a100:2"}),
        ({"gpu_flag": "gpus-per-node"}, {"--gpus-per-node=2"}),
        ({"gpu_flag": "none"}, set()),
    ],
)
def test_gpus_are_asked_for_as_the_site_wants(cluster, wanted):
    assert {line for line in directives(Job(("x",), gpus=2), **cluster) if "gpu" in line} == wanted


def test_a_flag_overrides_the_sites_setting():
    assert "--account=mine" in directives(Job(("x",), resources={"account": "mine"}), account="lab")


@pytest.mark.parametrize(
    ("typed", "expanded"),
    [("~/cache", "/home/me/cache"), ("$SCRATCH/a b", "/scratch/a b"), ("/a/~b/$(id)", "/a/~b/$(id)")],
)
def test_only_variables_and_home_are_expanded_in_the_sites_paths(typed, expanded):
    assignment = re.search(r"^ +cache=.*", job_script(Job(("x",)), SIF, Cluster(cache_dir=typed)), re.MULTILINE)[0]
    env = {"HOME": "/home/me", "SCRATCH": "/scratch"}
    assert (
        subprocess.check_output(["/bin/sh", "-c", f'{assignment}; echo "$cache"'], env=env, text=True)
        == expanded + "\n"
    )


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (Job(()), "no command"),
        (Job(("x",), name="a b"), "cannot name"),
        (Job(("x",), array="1-"), "not an array"),
        (Job(("x",), signal="KILL@1"), "not a warning signal"),
        (Job(("x",), env={"A B": ""}), "NAME=VALUE"),
        (Job(("x",), nodes=2), "need torchrun"),
        (Job(("x",), resources={"time": "soon"}), "time limit"),
    ],
)
def test_a_job_that_cannot_work_is_refused(job, cause):
    with pytest.raises(InputError, match=cause):
        job_script(job, SIF, Cluster())


def test_enroot_is_refused():
    with pytest.raises(InputError, match="is not supported"):
        job_script(Job(("x",)), SIF, Cluster(runtime="/usr/bin/enroot"))


@pytest.mark.parametrize(
    ("command", "way", "arguments"),
    [
        ("python train.py", Way.EACH_GPU, "python train.py"),
        ("python train.py --launcher torchrun", Way.EACH_GPU, "python train.py --launcher torchrun"),
        ("/opt/env/bin/torchrun --nnodes=2 train.py", Way.TORCHRUN, "--nnodes=2 train.py"),
        ("python3 -u -m torch.distributed.run train.py --standalone", Way.TORCHRUN, "train.py --standalone"),
        ("python -m torch.distributed.launch t.py", Way.ONCE, "python -m torch.distributed.launch t.py"),
        ("accelerate launch train.py", Way.ACCELERATE, "train.py"),
        ("bash -c 'cd a && torchrun train.py'", Way.ONCE, "bash -c 'cd a && torchrun train.py'"),
    ],
)
def test_a_launcher_is_not_nested(command, way, arguments):
    launch = launch_of(tuple(shlex.split(command)), nodes=2, each_gpu=True)
    assert (launch.way, shlex.join(launch.arguments)) == (way, arguments)


@pytest.mark.parametrize(
    "command",
    [
        "torchrun --standalone t.py",
        "torchrun --nnodes 1 t.py",
        "deepspeed t.py",
        "srun python t.py",
        "sh -c 'accelerate launch t.py'",
    ],
)
def test_a_launcher_that_would_leave_each_node_alone_is_refused(command):
    with pytest.raises(InputError):
        launch_of(tuple(shlex.split(command)), nodes=2, each_gpu=True)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_the_script_with_every_part_passes_shellcheck():
    job = Job(("x",), nodes=2, gpus=2, torchrun=True, array="1-2", requeue=True, forward=("WANDB_*",))
    script = job_script(job, SIF, Cluster(network_libraries=("/opt/amazon/efa/lib",)))
    done = subprocess.run(["shellcheck", "--severity=warning", "-"], input=script, capture_output=True, text=True)
    assert done.stdout == ""
