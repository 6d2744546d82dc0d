"""GPU requests, `run`, `doctor`, and engines other than the usual one."""

import os
import pty
import shutil
import subprocess
import sys

import pytest

from scripts.private_engine import client, free_port, private_engine
from tests.rig.registries import certificate
from tests.rig.site import SMALL


def test_the_engine_is_asked_for_gpus_and_seeing_none_is_not_passed(site, gpu_host):
    image = site.build(SMALL, "--no-validate").report["image"]
    gpu_host.has(cards=0)
    done = site("validate", image, "--json", status=3)
    assert gpu_host.last_call()["NVIDIA_VISIBLE_DEVICES"] == "all"
    assert done.report["verdict"] == "static-only" and "no GPU is visible" in done.check("gpu")

    site.tool("nvidia-smi", "echo '1, GPU-aaaa'; echo '2, GPU-bbbb'")
    for flags, env, devices in (
        (["--gpus", "device=2,1"], {}, "2,1"),
        ([], {"CUDA_VISIBLE_DEVICES": "2,1"}, "2,1"),
        (["--gpus", "device=GPU-bbbb,GPU-aaaa"], {}, "GPU-bbbb,GPU-aaaa"),
    ):
        site("run", image, *flags, "--", "true", **env)
        asked = gpu_host.last_call()
        assert (asked["NVIDIA_VISIBLE_DEVICES"], asked["CUDA_VISIBLE_DEVICES"]) == (devices, "1,0")

    gpu_host.has(refusal="nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.8")
    done = site("validate", image, "--json", status=3)
    assert done.report["verdict"] == "static-only" and "upgrade the driver" in done.check("gpu")
    assert "too old" in site("run", image, "--", "true", status=3).err


@pytest.mark.skipif(bool(shutil.which("nvidia-container-runtime-hook")), reason="this host has NVIDIA's toolkit")
@pytest.mark.large
def test_without_the_toolkit_the_status_is_3_with_the_remedy(site, docker, scratch):
    image = site.build(SMALL, "--no-validate").report["image"]
    with private_engine(scratch / "plain") as host:
        list(client(host).load_image(docker.get_image(image)))
        done = site("validate", image, status=3, DOCKER_HOST=host)
        assert "static-only" in done.out and "nvidia-ctk runtime configure" in done.out and "--no-gpu" in done.err
        assert client(host).containers(all=True) == []


@pytest.mark.parametrize("builder", ["buildkit", "classic"])
def test_build_steps_ask_for_no_gpu_and_the_image_asks_for_all(site, builder):
    site.build(
        SMALL + f"run: ['echo {builder} $NVIDIA_VISIBLE_DEVICES >/opt/seen']\n", "--builder", builder, "--no-validate"
    )
    command = ["docker", "run", "--rm", "--network=none", "envbuild/p:1.11.0-cu115-py3.7", "sh", "-c"]
    assert site.shell(*command, "cat /opt/seen; echo $NVIDIA_VISIBLE_DEVICES").out == f"{builder} void\nall\n"


def test_run_gives_the_callers_uid_folder_input_and_status(site):
    site.build(SMALL, "--no-validate")
    script = (
        'read line; echo "$line $1 $(id -u) $PWD" >made; df --output=size -m /dev/shm | tail -1; echo oops >&2; exit 42'
    )
    done = site("run", "p.yaml", "--no-gpu", "--", "sh", "-c", script, "sh", "a $(b)", stdin="piped\n", status=42)
    assert (site.folder / "made").read_text() == f"piped a $(b) {os.getuid()} {site.folder}\n"
    assert int(done.out) >= 1024 and done.err == "oops\n"
    assert "has changed since" in site("run", site.write("p.yaml", SMALL + "env: {A: b}\n"), "--", "true", status=2).err


def test_run_on_a_terminal(site):
    site.build(SMALL, "--no-validate")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "envbuild", "run", "p.yaml", "--no-gpu", "--", "tty"]
    assert (
        subprocess.run(command, cwd=site.folder, env=site.env, stdin=theirs, stdout=theirs, timeout=60).returncode == 0
    )
    assert os.read(ours, 100).startswith(b"/dev/pts/")


@pytest.mark.large
def test_an_engine_behind_tls_keeps_its_own_ca_and_its_output(site, docker, scratch):
    image = site.build(SMALL, "--no-validate").report["image"]
    authority, (leaf, key) = certificate(site.folder / "tls")
    for source, name in ((leaf, "cert.pem"), (key, "key.pem")):
        shutil.copy(source, site.folder / "tls" / name)
    address = f"tcp://127.0.0.1:{free_port()}"
    flags = [f"--host={address}", "--tlsverify", f"--tlscacert={authority}", f"--tlscert={leaf}", f"--tlskey={key}"]
    with private_engine(scratch / "tls", flags=flags) as host:
        list(client(host).load_image(docker.get_image(image)))
        site.env |= {"DOCKER_HOST": address, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(authority.parent)}
        site.env["REQUESTS_CA_BUNDLE"] = str(certificate(site.folder / "for-indexes")[0])
        assert site("run", image, "--no-gpu", "--", "sh", "-c", "cat; sleep 1; echo done").out == "done\n"


@pytest.mark.large
def test_an_engine_behind_ssh_builds_and_runs(site):
    # In place of a server, this runs here what ssh would run there.
    site.tool("ssh", f"DOCKER_HOST={site.env['DOCKER_HOST']} exec docker system dial-stdio")
    site.env["DOCKER_HOST"] = "ssh://me@127.0.0.1"
    assert site.build(SMALL + "env: {OVER: ssh}\n").report["verdict"] == "static-only"
    done = site("run", "p.yaml", "--no-gpu", "--", "sh", "-c", "cat; sleep 1; echo $OVER; exit 4", stdin="a ", status=4)
    assert done.out == "a ssh\n"


def test_doctor_gives_a_remedy_for_each_finding(site):
    site.tool("nvidia-smi", "echo 'NVIDIA GeForce RTX 4090, 550.144.03, 8.9'")
    found = {item["name"]: item for item in site("doctor", "--json", ENVBUILD_CONDA_URL="http://127.0.0.1:9").json}
    assert [
        found[name]["status"] for name in ("engine", "buildx", "pypi", "torch-index", "base-registry", "conda-forge")
    ] == [*["pass"] * 5, "warn"]
    assert "up to 12.4" in found["driver"]["detail"] and "images up to 12.9" in found["driver"]["detail"]
    assert all(item["fix"] for item in found.values() if item["status"] in ("warn", "fail"))
    site.tool("nvidia-smi", "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    assert "reboot" in site("doctor", "--offline", status=3).out
    assert "does not exist" in site("doctor", "--offline", status=3, DOCKER_HOST="", DOCKER_CONTEXT="nowhere").out


@pytest.mark.large
def test_podman_builds_runs_and_pushes_and_its_silence_about_gpus_is_noticed(site, podman, hub):
    site.write("p.yaml", SMALL + f"packages: [tiny]\nimage: {hub}/team/podman\n")
    done = site("build", "p.yaml", "--json", status=3)
    assert done.report["verdict"] == "static-only" and "Podman" in done.check("gpu")
    assert site.python("p.yaml", "import tiny; print(tiny.__version__)") == "1.0"
    assert site.python("p.yaml", "import os; print(os.environ['PATH'])").endswith(":/bin:/usr/local/nvidia/bin")
    assert "Podman" in site("doctor", "--offline").out
    assert site("push", "p.yaml", "--candidate", "--json").report["image_id"] == done.report["image_id"]
    assert podman.containers(all=True) == []
