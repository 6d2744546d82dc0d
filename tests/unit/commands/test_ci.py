import yaml

from tests.rig.site import SMALL

FLAGS = ["--runner=gpu-a100=A100", "--runner=gpu-v100=V100", "--runner=gpu-gh200=GH200", "--needs=lint", "--needs=test"]


def test_runners_are_matched_to_targets_and_kernels(laptop):
    laptop.write("profiles/a.yaml", SMALL + "targets: {gpus: [V100, A100]}\n")
    jobs = yaml.safe_load(laptop("ci", "gitlab", "profiles", *FLAGS, "--runner", "big=H100").out)
    assert jobs["promote:a"]["needs"] == ["build:a", "validate:a:gpu-a100", "validate:a:gpu-v100", "lint", "test"]
    assert jobs["build:a"]["extends"] == ".envbuild"  # no dind, and so no privileged runner
    laptop.write("profiles/a.yaml", SMALL + "targets: {gpus: [V100, A100]}\napt: [git]\n")
    done = laptop("ci", "gitlab", "profiles", "--runner=gpu=A100", "--build-runner=large")
    assert "a is promoted without having run on V100" in done.err
    job = yaml.safe_load(done.out)["build:a"]
    assert (job["extends"], job["tags"]) == (".envbuild-engine", ["large"])
    assert "no runner has a GPU" in laptop("ci", "gitlab", "profiles", "--runner", "big=H100", status=2).err
    assert (
        "did not write it"
        in laptop("ci", "gitlab", "profiles", "-o", laptop.write("own.yml", "mine: {}"), status=2).err
    )
