import re
import subprocess
from pathlib import Path

import pytest

from envbuild import InputError
from envbuild.apptainer.record import Sif, SifRecord
from envbuild.jobs.job import Job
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
