"""The direct route: no engine and no root, a real registry and real Apptainer, and one digest for one lock."""

import json
import os
import shutil
import signal

import pytest

from scripts.private_engine import wait_until
from tests.rig import packages
from tests.rig.ordinary_user import UsersSite, ordinary_user
from tests.rig.published import published, tags
from tests.rig.site import REAL_2, SMALL, SMALL_2

DIRECT = ("--builder=direct", "--no-validate")
PRINT_VERSION = ("python", "-c", "import torch; print(torch.__version__)")
COMPILES = """
import ctypes, os, shutil, subprocess
import torch
from torch._inductor import metrics
from triton.backends.nvidia import driver

compiled = torch.compile(lambda x: (x.sin() * 2 + 1).relu(), fullgraph=True)
x = torch.linspace(-3, 3, 1000)
assert torch.allclose(compiled(x), (x.sin() * 2 + 1).relu(), atol=1e-5)
assert metrics.generated_kernel_count

# The launcher links against the driver, so a library with the names that it uses stands in for that.
names = ("cuLaunchKernel", "cuGetErrorString", "cuPointerGetAttribute")
stub = "".join(f"int {name}() {{ return 1; }}" for name in names)
subprocess.run("gcc -shared -xc - -Wl,-soname,libcuda.so.1 -o /tmp/libcuda.so".split(), input=stub.encode(), check=True)
ctypes.CDLL("/tmp/libcuda.so")
os.environ["TRITON_LIBCUDA_PATH"] = "/tmp"

source = driver.make_launcher({}, {0: "*fp32", 1: "i32"}, {"ids_of_const_exprs": ()})
assert driver.compile_module_from_src(source, "__triton_launcher").launch
print(shutil.which("gcc"))
"""


def image_id(site, text, *flags, **options):
    return site.build(text, *DIRECT, *flags, **options).report["image_id"]


def with_everything(site):
    """A profile with a wheel, a local package, a copied folder, and a file in one of the base's linked folders."""
    packages.project(site.folder / "lib", "my-lib", arguments="entry_points={'console_scripts': ['mine=os:getpid']}")
    site.write("app/deep/main.py", "print('hello')")
    site.write("tool", "#!/bin/sh\necho tool").chmod(0o755)
    return SMALL + "packages: [torchvision, tiny, ./lib]\ncopy: {app: /app, tool: /bin/tool}\nenv: {A: 'b $(c) \"`'}\n"


def test_a_user_with_no_root_and_no_engine_gets_to_a_registry_and_a_sif(site, mirrors, hub, apptainer, scratch):
    with ordinary_user(scratch / "tool"):
        env = {**mirrors.settings(), "ENVBUILD_REGISTRY_MIRROR": hub, "PATH": apptainer["PATH"]}
        user = UsersSite(scratch / "plain-user", scratch / "tool", **env)
        done = user.build(with_everything(user) + f"image: {hub}/team/plain\n", "--push", "--allow-unverified")
        assert "so the direct builder is used" in done.err
        assert done.report["verdict"] == "static-only"
        assert [check for check in done.report["checks"] if check["status"] in ("warn", "fail")] == []
        assert done.check("import:my-lib").startswith("pass")
        assert published(f"{hub}/team/plain:1.11.0-cu115-py3.7").id == done.report["image_id"]

        script = user("job", "p.yaml", "--gpus=0", "--", "true").out
        (sif,) = user.folder.glob("p-*.sif")
        assert sif.name in script
        unpacked = ("apptainer", "-q", "exec", "--no-eval", "--unsquash", sif)  # this user may have no /dev/fuse
        inside = "tool; python /app/deep/main.py; printenv A; ls -ld /bin /tmp | cut -c1"
        assert user.as_user(*unpacked, "sh", "-c", inside).out == 'tool\nhello\nb $(c) "`\nl\nd\n'
    run = ["docker", "run", "--rm", "--network=none", done.report["published"]["reference"]]
    assert site.shell(*run, *PRINT_VERSION).out == "1.11.0+cu115\n"


def test_one_lock_gives_one_digest(site, tmp_path):
    first = image_id(site, with_everything(site))
    elsewhere = shutil.copytree(site.folder, tmp_path / "another földer", copy_function=shutil.copy)
    one_core = ("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))))
    prefix = (*one_core, "sh", "-c", 'umask 077; exec "$@"', "sh", "faketime", "+400 days")
    other = {"TZ": "Asia/Kathmandu", "LC_ALL": "C", "ENVBUILD_CACHE_DIR": str(tmp_path / "empty störe")}
    done = site("build", elsewhere / "p.yaml", *DIRECT, "--json", prefix=prefix, **other)
    assert (done.report["image_id"], done.report["verdict"]) == (first, None)
    assert site("reproduce", "p.yaml", "--builder=direct").out == f"both have the digest {first}\n"


def test_a_wheel_gives_the_same_blob_on_both_routes_and_is_processed_once(site, hub, mirrors):
    site.build(SMALL + "packages: [tiny]\n", *DIRECT, "--push", "--candidate", f"--to={hub}/team/one")
    done = site.build(SMALL + "packages: [tiny]\nenv: {A: b}\n", "--push", "--candidate", f"--to={hub}/team/two")
    assert "assembling" not in done.err
    one, two = (published(f"{name}:{tags(name)[0]}") for name in (f"{hub}/team/one", f"{hub}/team/two"))
    blobs = [{layer.digest: layer.size for layer in image.image_manifest.layers} for image in (one, two)]
    assert done.report["image_id"] in two.ids
    assert sum(size for digest, size in blobs[1].items() if digest not in blobs[0]) < 200_000


@pytest.mark.large
def test_a_damaged_layer_is_read_back_from_the_engine_only_for_a_registry_that_lacks_it(site, hub, tmp_path, request):
    if request.config.option.containerd_store:
        pytest.skip("this engine pushes its own blobs")
    site.env["ENVBUILD_CACHE_DIR"] = str(tmp_path / "store")
    profile = SMALL + "env: {A: damaged}\n"
    site.build(profile, "--push", "--candidate", f"--to={hub}/team/has-it")
    largest = max(tmp_path.glob("store/layers/*"), key=lambda layer: layer.stat().st_size)
    largest.write_bytes(largest.read_bytes()[::-1])

    with_tiny = profile + "packages: [tiny]\n"
    site.write("p.yaml", with_tiny)
    site("lock", "p.yaml")
    done = site.build(with_tiny, "--push", "--candidate", f"--to={hub}/team/has-it")
    assert "damaged" not in done.err
    pushed = site("push", "p.yaml", "--candidate", "--json", f"--to={hub}/team/lacks-it")
    assert "was damaged" in pushed.err
    assert done.report["image_id"] in published(pushed.report["reference"]).ids


@pytest.mark.large
def test_an_image_with_no_verdict_is_only_a_candidate_and_its_base_is_mounted(site, hub, tmp_path):
    site.env["ENVBUILD_CACHE_DIR"] = str(tmp_path / "store")
    text = SMALL + f"image: {hub}/team/unjudged\n"
    site.write("p.yaml", text)
    assert "--candidate" in site("build", "p.yaml", *DIRECT, "--push", status=2).err
    image_id(site, text)
    assert "the store lacks the base" in site("build", "p.yaml", *DIRECT, "--offline", status=3).err
    assert "has not been validated" in site("push", "p.yaml", "--allow-unverified", status=1).err
    assert tags(f"{hub}/team/unjudged") == []
    pushed = site("push", "p.yaml", "--candidate", "--json").report
    assert (pushed["verdict"], len(pushed["tags"])) == (None, 1)
    site("promote", pushed["reference"], "--tag=stable", status=1)
    base = published(pushed["reference"]).image_manifest.layers[0]
    assert not (tmp_path / "store/layers" / base.digest.removeprefix("sha256:")).exists()


@pytest.mark.large
def test_a_kill_a_full_disk_and_damage_leave_nothing_that_is_trusted(site, hub, tmp_path):
    expected = image_id(site, SMALL)
    store = tmp_path / "store"
    store.mkdir()
    site.env["ENVBUILD_CACHE_DIR"] = str(store)
    process = site.start("build", "p.yaml", *DIRECT)
    wait_until(lambda: any(blob.stat().st_size for blob in store.glob("scratch/*/*/blob")), "a layer to be begun")
    process.send_signal(signal.SIGKILL)
    process.communicate()

    small_files = ("prlimit", "--fsize=3000000", "env", "--ignore-signal=XFSZ")  # writes fail as on a full disk
    assert "File too large" in site("build", "p.yaml", *DIRECT, prefix=small_files, status=3).err
    assert image_id(site, SMALL) == expected

    for layer in store.glob("layers/*"):
        layer.write_bytes(layer.read_bytes()[::-1])
    done = site("push", "p.yaml", "--candidate", "--json", f"--to={hub}/team/repaired", ENVBUILD_BUILDER="direct")
    assert "was damaged" in done.err
    assert done.report["digest"] == expected
    assert list(store.glob("scratch/*")) == []


@pytest.mark.large
def test_a_base_of_your_own_is_locked_and_built_with_no_engine(site, hub):
    text = SMALL_2 + f"base: {hub}/nvidia/cuda:standin\n"
    flags = (*DIRECT, "--push", "--candidate", f"--tag={hub}/team/own-base")
    reference = site.build(text, *flags, DOCKER_HOST="unix:///no-engine").report["published"]["reference"]
    assert published(reference).read_file("/etc/apt/sources.list.d/cuda.list") is None
    assert published(f"{hub}/nvidia/cuda:standin").read_file("/etc/apt/sources.list.d/cuda.list")
    without_engine = site.lock()["base"]
    site("lock", "p.yaml", "--upgrade")
    assert site.lock()["base"] == without_engine


def test_a_lock_with_apts_compiler_builds_as_it_is_and_says_how_to_go_direct(site):
    site.write("p.yaml", SMALL_2)
    site("lock", "p.yaml")
    site.write("p.lock", json.dumps({key: value for key, value in site.lock().items() if key != "compiler"}))
    assert "lock --upgrade compiler" in site("build", "p.yaml", *DIRECT, status=2).err
    site("lock", "p.yaml", "--upgrade", "compiler")
    site("build", "p.yaml", *DIRECT)


@pytest.mark.large
def test_the_locked_compiler_serves_torch_compile_and_tritons_launcher(real_2):
    assert "compiler" in real_2.lock()
    done = real_2.shell("docker", "run", "--rm", "--network=none", real_2.image, "python", "-c", COMPILES)
    assert done.out == "/opt/compiler/bin/gcc\n"


@pytest.mark.large
def test_docker_podman_and_apptainer_pull_real_torch_and_import_it(real_2, site, hub, podman, apptainer):
    done = real_2.build(REAL_2, *DIRECT, "--push", "--candidate", f"--to={hub}/team/pulled", name="direct")
    reference = done.report["published"]["reference"]
    command = ["docker", "run", "--rm", "--network=none", reference, *PRINT_VERSION]
    assert real_2.shell(*command).out == "2.4.1+cu121\n"
    real_2.shell("docker", "rmi", reference)
    assert site.shell(*command).out == "2.4.1+cu121\n"  # this site's engine is Podman
    sandbox = site.folder / "sandbox"
    site.shell(
        "apptainer",
        "build",
        "--disable-cache",
        "--no-https",
        "--sandbox",
        sandbox,
        f"docker://{reference}",
        **apptainer,
    )
    assert site.shell("apptainer", "-q", "exec", sandbox, *PRINT_VERSION, **apptainer).out == "2.4.1+cu121\n"
    shutil.rmtree(sandbox)
