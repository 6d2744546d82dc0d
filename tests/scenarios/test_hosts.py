"""An image starts and finds its driver wherever its wheel would run, whichever route made it."""

import pytest

from tests.rig.site import SMALL_2

# CUDA 13.2, whose base has no /usr/local/nvidia on its paths.
NEWEST = "torch: 9.9.1+cu132\npython: 3.11\nrdma: false\ncompiler: false\n"
OLDER_DRIVER_OF_CUDA_11 = 11040
START_THE_DRIVER = """
import ctypes
status = ctypes.CDLL("libcuda.so.1").cuInit(0)
print(status, "compat" if "/compat/" in open("/proc/self/maps").read() else "host")
"""
FIND_THE_DRIVER = "import ctypes, shutil; print(ctypes.CDLL('libcuda.so.1').cuInit(0), shutil.which('nvidia-smi'))"


def in_the_engine(site, hub, text):
    return site.build(text, "--no-validate").report["image"]


def rendered(site, hub, text):
    site.write("p.yaml", text)
    site("lock", "p.yaml")
    site("render", "p.yaml", "-o", "context")
    site.shell("docker", "build", "--network=host", "--tag=rendered:hosts", "context")
    return "rendered:hosts"


def directly(site, hub, text):
    flags = ("--builder=direct", "--no-validate", "--push", "--candidate", f"--to={hub}/hosts/direct")
    return site.build(text, *flags).report["published"]["reference"]


ROUTES = [in_the_engine, pytest.param(rendered, marks=pytest.mark.large), directly]


def on_the_gpu(site, image, code, **options):
    return site("run", image, "--", "python", "-c", code, **options)


@pytest.mark.parametrize("route", ROUTES)
def test_geforce_with_an_older_driver_of_the_same_cuda_gets_the_hosts_driver(site, gpu_host, hub, route):
    image = route(site, hub, SMALL_2)
    gpu_host.has(geforce=True, driver_cuda=OLDER_DRIVER_OF_CUDA_11)
    assert on_the_gpu(site, image, START_THE_DRIVER).out == "0 host\n"
    assert gpu_host.last_call()["NVIDIA_REQUIRE_CUDA"] == "cuda>=11.0"


@pytest.mark.parametrize("route", ROUTES)
def test_on_gke_the_driver_is_found_and_an_older_major_cuda_is_refused(site, gpu_host, hub, route):
    image = route(site, hub, NEWEST)
    gpu_host.has(gke=True)
    assert on_the_gpu(site, image, FIND_THE_DRIVER).out == "0 /usr/local/nvidia/bin/nvidia-smi\n"
    gpu_host.has()
    refusal = on_the_gpu(site, image, FIND_THE_DRIVER, status=3).err
    assert "cuda>=13.0" in refusal and "cuda_compat" in refusal


@pytest.mark.large
def test_cuda_compat_serves_data_centre_cards_and_children_keep_it(site, gpu_host, hub):
    base = f"{hub}/hosts/compat:stable"
    site.build(NEWEST + "cuda_compat: true\n", "--push", "--allow-unverified", f"--to={base}", name="base")
    for image in (base, in_the_engine(site, hub, f"from: {base}\n"), directly(site, hub, f"from: {base}\n")):
        gpu_host.has()
        assert on_the_gpu(site, image, START_THE_DRIVER).out == "0 compat\n"
    gpu_host.has(geforce=True)
    assert "cuda>=13.2" in on_the_gpu(site, base, START_THE_DRIVER, status=3).err


@pytest.mark.large
def test_with_cuda_compat_geforce_gets_error_804(site, gpu_host, hub):
    image = in_the_engine(site, hub, SMALL_2 + "cuda_compat: true\n")
    gpu_host.has(geforce=True, driver_cuda=OLDER_DRIVER_OF_CUDA_11)
    detail = site("validate", image, "--json", status=3).check("gpu")
    assert "CUDA error 804" in detail and "cuda_compat" in detail


def test_docker_from_snap_gives_the_chosen_cards_through_its_runtime(site, gpu_host, hub):
    image = in_the_engine(site, hub, SMALL_2)
    gpu_host.has(snap=True)
    for flags in ([], ["--ipc=host"]):  # the second goes through the `docker` command
        done = site("run", image, "--gpus=device=1", *flags, "--", "python", "-c", START_THE_DRIVER)
        assert (done.out, gpu_host.last_call()["NVIDIA_VISIBLE_DEVICES"]) == ("0 host\n", "1")


PROJ = "import os; print(os.environ['PROJ_DATA'], os.path.exists(os.environ['PROJ_DATA'] + '/proj.db'))"


@pytest.mark.large
@pytest.mark.parametrize("route", [in_the_engine, rendered, directly])
def test_what_a_real_conda_package_sets_is_in_the_image_and_in_its_sif(site, hub, apptainer, route):
    del site.env["ENVBUILD_CONDA_URL"]  # the mirror has no package with an activation script
    image = route(site, hub, NEWEST + "conda: [proj]\n")
    assert site.python(image, PROJ) == "/opt/env/share/proj True"
    if route is directly:
        site("export", "sif", image, "-o", "p.sif", **apptainer)
        done = site.shell("apptainer", "exec", "--cleanenv", "p.sif", "python", "-c", PROJ, **apptainer)
        assert done.out == "/opt/env/share/proj True\n"
