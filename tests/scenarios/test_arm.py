"""arm64 images from an x86-64 host: assembled with no emulation, run under qemu, and one tag for both platforms."""

import json

import pytest

from envbuild.common import documents
from envbuild.common.emulation import host_emulates
from envbuild.common.platform import LINUX_ARM64
from envbuild.common.shipped import PAYLOAD
from scripts.private_engine import DEV_CACHE
from tests.rig import arm, packages
from tests.rig.mirrors import serve_mirrors
from tests.rig.nvidia import gpu_report
from tests.rig.published import digest_at, published
from tests.rig.site import ROOT, Site
from tests.rig.slurm import slurm_cluster

SMALL = "torch: 2.11.0\ncuda: 13.0\npython: 3.11\ncompiler: false\nrdma: false\n"
GH200 = SMALL + "targets: {gpus: [GH200]}\n"
READABLE = "2.11.0-cu130-py3.11"
CANDIDATE = ("--no-validate", "--push", "--candidate")
# Compiles each module again on the image's own Python, as an Arm host's assembler would.
SAME_BYTECODE = """
import glob, importlib.util, sys, compile_shard
for letter in ("", *map(chr, range(256))):
    sys.intern(letter)
paths = sorted(glob.glob("/opt/env/lib/python3.11/**/*.py", recursive=True))
paths = [path for path in paths if glob.glob(importlib.util.cache_from_source(path))]
held = [open(importlib.util.cache_from_source(path), "rb").read() for path in paths]
print(len(paths) > 500, [p for p, h in zip(paths, held) if h != compile_shard.bytecode(p, open(p, "rb").read())])
"""


@pytest.fixture(scope="module")
def mirror_of_both(scratch, hub):
    arm.fill(scratch / "mirrors-arm")
    with serve_mirrors(scratch / "mirrors-arm") as mirrors:
        yield mirrors.settings() | {"ENVBUILD_REGISTRY_MIRROR": arm.publish_bases(hub, "both", arm.unpacked_base())}


@pytest.fixture
def laptop(site, mirror_of_both):
    site.env |= mirror_of_both
    return site


def passed(site, digest, name):
    return site.write(f"{name}.json", documents.dump(gpu_report(digest, name=f"NVIDIA {name}", capability="9.0")))


@pytest.fixture
def reference(laptop, hub):
    """An arm64 image with a wheel and a local package."""
    packages.project(laptop.folder / "mine", "mine")
    done = laptop.build(GH200 + "packages: [native, ./mine]\n", *CANDIDATE, "--builder=direct", f"--to={hub}/arm/p")
    return done.report["published"]["reference"]


@pytest.mark.large
def test_an_image_is_assembled_with_no_emulation_and_runs_under_it(laptop, reference):
    assert (laptop.lock()["platform"], published(reference).architecture) == ("linux/arm64", "arm64")
    if not host_emulates(LINUX_ARM64):
        assert "qemu-user-static" in laptop("validate", reference, "--no-gpu", status=3).err
        assert "--no-validate" in laptop("build", "p.yaml", "--no-gpu", status=3).err
        assert "`run` needs one" in laptop.build(GH200 + "run: ['true']\n", name="steps", status=3).err
    with arm.emulation():
        code = "import mine, native, platform; print(native.machine, platform.machine())"
        assert laptop.python(reference, code) == "aarch64 aarch64"


@pytest.mark.large
def test_an_image_is_validated_under_emulation(laptop, reference):
    with arm.emulation():
        done = laptop("validate", reference, "--attach", "--json", status=3)
        assert (done.report["verdict"], done.report["emulated"]) == ("static-only", True)
        assert "cannot use a GPU" in done.check("gpu")
        assert "under emulation" in laptop("inspect", reference).out


@pytest.mark.large
def test_a_matrix_has_one_tag_and_each_platform_passes_the_gate_by_itself(laptop, hub):
    repository = f"{hub}/arm/matrix"
    text = SMALL + f"matrix: {{platform: [amd64, arm64]}}\ntargets: {{gpus: [H100, GH200]}}\nimage: {repository}\n"
    on_x86, on_arm = (one["published"] for one in laptop.build(text, *CANDIDATE, "--builder=direct").json)
    laptop("promote", on_x86["reference"], "--require-targets", "--report", passed(laptop, on_x86["digest"], "H100"))
    assert "has not passed" in laptop("promote", on_arm["reference"], status=1).err
    assert digest_at(f"{repository}:stable") == on_x86["digest"]

    report = passed(laptop, on_arm["digest"], "GH200")
    moved = laptop("promote", on_arm["reference"], "--require-targets", "--report", report, "--json").report
    assert moved["platforms"] == {"linux/amd64": on_x86["digest"], "linux/arm64": on_arm["digest"]}
    copied = laptop("promote", f"{repository}:stable", f"--to={hub}/arm/release", "--json").report
    assert copied["passed_on"] == ["NVIDIA GH200", "NVIDIA H100"]
    assert digest_at(f"{hub}/arm/release:stable") == digest_at(f"{repository}:stable") == copied["digest"]

    stable = f"{hub}/arm/release:stable"
    for flags, own in (([], on_x86), (["--platform=arm64"], on_arm)):
        assert laptop("inspect", stable, "--json", *flags).report["digest"] == own["digest"]
    for name, more, own in (("plain", "", on_x86), ("grace", "targets: {gpus: [GH200]}\n", on_arm)):
        laptop("lock", laptop.write(f"{name}.yaml", f"from: {stable}\npackages: [native]\n{more}"))
        assert laptop.lock(name)["parent"]["digest"] == own["digest"]
    assert laptop.lock("grace")["wheels"][0]["filename"].endswith("aarch64.whl")
    laptop.write("none.yaml", f"from: {on_x86['reference']}\nplatform: arm64\n")
    assert "has no linux/arm64 image" in laptop("lock", "none.yaml", status=2).err


@pytest.mark.large
@pytest.mark.parametrize("builder", ["buildkit", "classic"])
def test_an_engine_builds_both_platforms_and_pulls_each_from_one_tag(laptop, hub, docker, builder):
    repository = f"{hub}/arm/{builder}"
    text = SMALL + f"matrix: {{platform: [amd64, arm64]}}\nimage: {repository}\nrun: ['uname -m >/opt/{builder}']\n"
    with arm.emulation():
        laptop.env["ENVBUILD_REGISTRY_MIRROR"] = arm.publish_bases(hub, "installed", arm.installed_base())
        reports = laptop.build(text, "--push", "--allow-unverified", f"--builder={builder}").json
        assert [(report["platform"], report["emulated"]) for report in reports] == [
            ("linux/amd64", False),
            ("linux/arm64", True),
        ]
        for report in reports:
            docker.remove_image(report["image_id"], force=True)
        for flags, machine in (([], "x86_64"), (["--platform=linux/arm64"], "aarch64")):
            ran = laptop("run", f"{repository}:{READABLE}", "--no-gpu", *flags, "--", "cat", f"/opt/{builder}")
            assert ran.out == f"{machine}\n"


@pytest.mark.large
def test_apt_runs_under_emulation(laptop, hub):
    with arm.emulation():
        laptop.env["ENVBUILD_REGISTRY_MIRROR"] = arm.publish_bases(hub, "installed", arm.installed_base())
        assert laptop.build(GH200 + "apt: [jq]\n").report["facts"]["apt_origins"]["jq"][0] == "arm64"


@pytest.mark.large
def test_bytecode_from_x86_is_what_the_images_own_python_writes(laptop, hub):
    reference = laptop.build(GH200, *CANDIDATE, "--builder=direct", f"--to={hub}/arm/pyc").report["published"]
    laptop.write("compile_shard.py", (PAYLOAD / "compile_shard.py").read_text())
    with arm.emulation():
        assert laptop.python(reference["reference"], SAME_BYTECODE) == "True []"


@pytest.mark.large
def test_a_sif_and_a_job_are_for_the_clusters_platform(laptop, apptainer, scratch):
    laptop.env |= {**apptainer, "ENVBUILD_BUILDER": "direct"}
    laptop.write("p.yaml", SMALL + "matrix: {platform: [amd64, arm64]}\n")
    assert "p-amd64-" in laptop("job", "p.yaml", "--", "true").out
    laptop("export", "sif", "p.yaml", "-o", "arm.sif", ENVBUILD_CLUSTER_PLATFORM="linux/arm64")
    assert "arm64" in laptop.shell("apptainer", "sif", "list", "arm.sif").out
    with arm.emulation():
        assert laptop("validate", "arm.sif", "--no-gpu", "--json").report["emulated"]
    with slurm_cluster(scratch / "slurm-arm") as inside:
        # The nodes of a partition that is named outrank the site's default.
        job = ["job", "p.yaml", "--partition=second", "--", "true"]
        assert "p-amd64-" in laptop(*job, prefix=inside, ENVBUILD_CLUSTER_PLATFORM="linux/arm64").out
        done = laptop("validate", "arm.sif", "--slurm", prefix=inside, status=3)
    assert "the image is for linux/arm64, and n1 is x86_64" in done.err


@pytest.mark.large
def test_real_torch_for_the_gh200_is_locked_assembled_and_pushed_and_its_checks_hold(engine, hub, scratch):
    site = Site(scratch / "gh200", **engine, ENVBUILD_CACHE_DIR=str(DEV_CACHE / "store"))
    with arm.emulation():
        site.env["ENVBUILD_REGISTRY_MIRROR"] = arm.publish_bases(hub, "real", arm.installed_base())
    text = (ROOT / "profiles/gh200.yaml").read_text()
    # The stand-in base has no newer glibc, and a partial mirror of conda-forge may lack the other two for Arm.
    text += "os: ubuntu22.04\ncompiler: false\nrdma: false\n"
    done = site.build(text, *CANDIDATE, "--builder=direct", f"--to={hub}/arm/real")
    with arm.emulation():
        done = site("validate", done.report["published"]["reference"], "--no-gpu", "--attach", "--json")
    print(json.dumps(done.report["checks"], indent=1))
    assert (done.report["verdict"], done.report["emulated"]) == ("static-only", True)
    assert [check for check in done.report["checks"] if check["status"] == "warn"] == []
    assert done.check("architectures") == "pass: kernels for 8.0 9.0 10.0 11.0 12.0; they cover GH200"
    for name in ("cudnn", "cudnn-libraries", "nvrtc", "torchvision", "any-user"):
        assert done.check(name).startswith("pass")
