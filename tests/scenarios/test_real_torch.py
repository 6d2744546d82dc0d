"""PyPI's real CUDA wheels in real images, healthy and broken on purpose."""

import shutil
import sys

import pytest

from envbuild.common.shipped import PROBE
from scripts.private_engine import DEV_CACHE, private_engine
from tests.rig.mirrors import serve_mirrors
from tests.rig.site import REAL, REAL_2, ROOT, Site

CASES = ROOT / "tests/in_image/probe_cases.py"
PACKAGES = "/opt/env/lib/python3.7/site-packages"


def problems(done):
    return {check["name"]: check["status"] for check in done.report["checks"] if check["status"] in ("fail", "warn")}


def test_torch_1_11_builds_and_holds_without_a_gpu(real, docker):
    facts = real.first.report["facts"]
    assert (facts["torch"], facts["cudnn"], real.first.report["verdict"]) == ("1.11.0+cu102", 7605, "static-only")
    assert facts["architectures"] == ["3.7", "5.0", "6.0", "7.0"] and "libc6" in facts["apt"]
    assert problems(real.first) == {}
    assert real.first.check("any-user").endswith("on a read-only root")


@pytest.mark.large
def test_the_real_10_2_wheel_in_an_11_5_image_fails_naming_both(real, docker, tmp_path):
    wheel = next(wheel for wheel in real.lock()["wheels"] if wheel["name"] == "torch")
    (tmp_path / "whl/cu115").mkdir(parents=True)
    (tmp_path / "whl/cu115" / wheel["filename"].replace("1.11.0", "1.11.0+cu115")).symlink_to(
        DEV_CACHE / "store/files" / wheel["sha256"]
    )
    with serve_mirrors(tmp_path) as mirror:
        done = real.build(
            "torch: 1.11.0\ncuda: 11.5\npython: 3.7\n",
            name="swapped",
            status=1,
            ENVBUILD_TORCH_INDEX_URL=f"{mirror.url}/whl",
        )
    assert done.report["verdict"] == "failed"
    assert "1.11.0 (CUDA 11.5)" in done.check("torch") and "1.11.0+cu102 (CUDA 10.2)" in done.check("torch")


@pytest.mark.large
def test_the_wheels_real_architectures_overrule_the_table(real, docker):
    real.write("rows/builds.csv", "torch,variant,architectures\n1.11.0,cu102,7.0 8.0\n")
    done = real.build(REAL + "targets: {gpus: [T4, A100]}\n", "--catalog-dir=rows", name="hopeful", status=1)
    assert (
        done.check("architectures") == "fail: torch has kernels for 3.7 5.0 6.0 7.0, and none for the target A100 (8.0)"
    )


def test_each_fault_of_a_broken_image_is_found(real, docker):
    broken = real.derive(
        real.image,
        "ENV LD_LIBRARY_PATH=/usr/local/cuda/lib64/stubs",
        f"RUN cd {PACKAGES} && rm -r torchvision/_C.so idna* envbuild.pth",
        """RUN sed -i 's/"compiler": false/"compiler": true/' /opt/envbuild/expected.json""",
    )
    done = real("validate", broken, "--no-gpu", "--json", status=1)
    assert problems(done) == dict.fromkeys(
        ["loader-path", "torchvision", "packages", "requirements", "any-user", "compiler", "rdma"], "fail"
    ) | {"extension-loader": "warn"}
    assert "idna is missing" in done.check("packages") and "requires idna" in done.check("requirements")


def test_an_image_that_others_built_gets_the_probe_put_in(real, docker):
    created = docker.create_container(
        real.image, entrypoint=["rm", "-r", "/opt/envbuild", "/usr/local/bin/envbuild-validate"]
    )
    docker.start(created)
    docker.wait(created)
    foreign = "others/image:1"
    docker.commit(
        created, *foreign.split(":"), changes=["LABEL envbuild.input-hash=''", "ENV PATH=/usr/bin:/bin", "USER 1234"]
    )
    docker.remove_container(created)
    done = real("validate", foreign, "--no-gpu", "--json")
    assert (done.report["facts"]["torch"], done.report["verdict"]) == ("1.11.0+cu102", "static-only")
    assert "no Python" in real("validate", "standin/base:1", "--no-gpu", "--json", status=1).check("probe")


def test_the_gpu_checks_on_the_cpu_with_torch_1_11(real, docker):
    shutil.copy(CASES, real.folder)
    done = real("run", "p.yaml", "--no-gpu", "-e", "PROBE=/opt/envbuild/probe", "--", "python", CASES.name)
    assert done.err.endswith("\nOK\n")  # and none was skipped


@pytest.mark.large
def test_the_gpu_checks_on_the_cpu_with_torch_2(torch_2_on_cpu, laptop):
    assert "OK" in laptop.shell(torch_2_on_cpu, CASES, PROBE=str(PROBE)).err


@pytest.mark.large
def test_doctor_reads_a_real_conda_environment(torch_2_on_cpu, laptop):
    done = laptop("doctor", "--python", torch_2_on_cpu.parents[1], "--json", status=1)
    assert "a build without CUDA" in done.check("torch") and done.check("numpy").startswith("pass")


def test_a_seed_reaches_random_numpy_and_torch(real, docker):
    code = "import random, numpy, torch; print(random.random(), numpy.random.rand(), torch.rand(1).item(), "
    code += "torch.are_deterministic_algorithms_enabled())"
    seeded = ["-e", "ENVBUILD_SEED=7", "-e", "ENVBUILD_DETERMINISTIC=1"]
    one, two, free = (
        real("run", "p.yaml", "--no-gpu", *flags, "--", "python", "-c", code).out.split()
        for flags in (seeded, seeded, [])
    )
    assert one == two and one[3] == "True"
    assert all(a != b for a, b in zip(one, free, strict=True))


def test_torch_2_4_builds_and_holds_without_a_gpu(real_2, docker):
    facts = real_2.first.report["facts"]
    assert (facts["torch"], facts["cudnn"], real_2.first.report["verdict"]) == ("2.4.1+cu121", 90100, "static-only")
    assert problems(real_2.first) == {}
    assert all(real_2.first.check(name).startswith("pass") for name in ("compiler", "cudnn-libraries", "torchvision"))
    assert real_2.first.check("nvrtc") == "pass: libnvrtc.so.12 compiles a kernel"


@pytest.mark.large
def test_the_gpu_checks_on_the_cpu_with_torch_2_4(real_2, docker):
    shutil.copy(CASES, real_2.folder)
    assert (
        "OK" in real_2("run", "p.yaml", "--no-gpu", "-e", "PROBE=/opt/envbuild/probe", "--", "python", CASES.name).err
    )


def test_a_real_nvjitlink_that_shadows_the_wheels_is_named(real_2, docker):
    broken = real_2.derive(
        real_2.image,
        "RUN mkdir /opt/old && echo 'int old;' | gcc -shared -x c - -o /opt/old/libnvJitLink.so.12",
        "ENV LD_LIBRARY_PATH=/opt/old",
    )
    detail = real_2("validate", broken, "--no-gpu", "--json", status=1).check("torch")
    assert "/opt/old/libnvJitLink.so.12 shadows /opt/env/" in detail


@pytest.mark.gpu
@pytest.mark.large
def test_on_a_real_gpu(engine, scratch, tmp_path):
    site = Site(tmp_path, **engine, ENVBUILD_CACHE_DIR=str(DEV_CACHE / "store"))
    site.write("p.yaml", REAL_2)
    with private_engine(scratch / "real-gpu") as host:  # one without the stand-in hook
        done = site("build", "p.yaml", "--json", DOCKER_HOST=host)
    assert done.report["verdict"] == "passed" and "cudnn" in done.check("gpu0:convolution")


@pytest.mark.gpu
def test_this_environments_torch_on_a_real_gpu(laptop):
    pytest.importorskip("torch")
    assert laptop("doctor", "--python", sys.executable, "--json").report["verdict"] == "passed"
