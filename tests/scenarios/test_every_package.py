"""Real packages that install and do not work. Each is prevented or named, and the printed fix turns the image green."""

import pytest
import yaml

from scripts.private_engine import DEV_CACHE
from tests.rig import packages
from tests.rig.advice import follow
from tests.rig.binaries import binary_for_glibc
from tests.rig.site import ROOT, SMALL, SMALL_2

TORCH_2_4 = {"torch": "2.4.1", "cuda": "12.1", "python": "3.11"}
# Without it, an old pin gets the dependencies of its own time, and many of these would work.
NEWEST = {"as_of": "now"}
large = pytest.mark.large


@pytest.fixture
def user(real_2, docker):
    """The site with real torch. The images that a test builds are removed after it, since they are large."""
    before = {image["Id"] for image in docker.images()}
    yield real_2
    for image in docker.images():
        if image["Id"] not in before:
            for tag in image["RepoTags"] or ():
                docker.remove_image(tag, force=True)


def lock(user, profile, **options):
    (user.folder / "case.lock").unlink(missing_ok=True)
    user.write("case.yaml", yaml.safe_dump(profile))
    return user("lock", "case.yaml", **options)


def build(user, profile, **options):
    """Lock and build. The result's `err` has what both said."""
    locked = lock(user, profile)
    done = user("build", "case.yaml", "--no-gpu", "--json", **options)
    done.err = locked.err + done.err
    return done


def alarms(done):
    checks = done.report["checks"]
    return {check["name"]: check["detail"] for check in checks if check["status"] in ("fail", "warn")}


def assert_silent(done):
    assert alarms(done) == {}
    assert "warning:" not in done.err


def named_and_fixed(user, profile, expected):
    """Build the profile, which must give just the expected alarms. Return it with their fixes applied."""
    found = alarms(build(user, profile, status=1))
    assert set(found) == set(expected)
    for check, words in expected.items():
        assert words in found[check]
        profile = follow(found[check], profile)
    return profile


def test_an_old_package_that_a_newer_dependency_broke_is_named_and_its_fix_works(site):
    del site.env["ENVBUILD_INDEX_URL"]  # all but torch comes from the real PyPI
    profile = {**yaml.load(SMALL, yaml.BaseLoader), **NEWEST, "packages": ["jinja2==2.11.3"]}
    assert_silent(build(site, named_and_fixed(site, profile, {"import:jinja2": "soft_unicode"})))


@large
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            ["opencv-python", "diffusers==0.27.2", "transformers"],
            {
                "import:diffusers": "is from the time of huggingface-hub 0.21",
                "import:transformers": "turns torch 2.4.1+cu121 off",
            },
        ),
        (
            ["onnxruntime-gpu==1.18.0", "bitsandbytes==0.35.4", "mpi4py"],
            {
                "binaries:onnxruntime-gpu": "libcublas.so.11",
                "binaries:bitsandbytes": "libcudart.so.11.0",
                "binaries:mpi4py": "libmpi.so",
            },
        ),
        (["onnxruntime-gpu"], {"binaries:onnxruntime-gpu": "libcublas.so.13"}),
        (["cupy-cuda11x"], {"binaries:cupy-cuda11x": "`cupy-cuda12x`"}),
        (
            ["onnxruntime-gpu==1.19.2", "faster-whisper"],
            {"files:onnxruntime-gpu+onnxruntime": "with different contents"},
        ),
    ],
    ids=["imports", "old binaries", "new binaries", "another name", "overwritten"],
)
def test_a_broken_package_is_named_and_its_fix_works(user, names, expected):
    assert_silent(build(user, named_and_fixed(user, {**TORCH_2_4, **NEWEST, "packages": names}, expected)))


@large
def test_a_package_that_torchvision_broke_and_that_asks_for_torch_to_be_built(user):
    profile = {**TORCH_2_4, **NEWEST, "packages": ["basicsr==1.4.2"]}
    profile = named_and_fixed(user, profile, {"import:basicsr": "functional_tensor"})
    assert not list((DEV_CACHE / "store").glob("**/archive-v*/*/torch/lib")), "uv unpacked a second torch"
    assert_silent(build(user, profile))


@large
def test_a_package_that_needs_nvcc(user, devel_image, hub, docker):
    docker.tag(devel_image, f"{hub}/nvidia/cuda", "12.1.1-devel-ubuntu22.04")
    list(docker.push(f"{hub}/nvidia/cuda", "12.1.1-devel-ubuntu22.04", stream=True))
    profile = {**TORCH_2_4, "packages": ["deepspeed==0.15.4"]}
    assert "needs nvcc" in lock(user, profile).err
    assert_silent(build(user, named_and_fixed(user, profile, {"program:deepspeed": "needs nvcc"})))


@large
def test_old_pins_work_with_the_dependencies_of_their_time(user):
    names = ["transformers==4.39.3", "accelerate", "openai==1.54.0"]
    assert_silent(build(user, {**TORCH_2_4, "packages": names}))
    trainer = "t.Trainer(torch.nn.Linear(1, 1), t.TrainingArguments('/tmp/out'))"
    first_use = f"import openai, torch, transformers as t; openai.OpenAI(api_key='x'); {trainer}; print('made')"
    assert user.python("case.yaml", first_use) == "made"


@large
def test_what_can_be_prevented_is(user):
    names = ["scikit-learn==1.2.2", "cupy-cuda12x==13.0.0", "openai-whisper==20240930"]
    assert_silent(build(user, {**TORCH_2_4, "packages": names}))
    assert user.pins("case")["numpy"].startswith("1.")
    by_name = "import ctypes, cupy; ctypes.CDLL('libcudnn_ops.so.9'); print(cupy.cuda.nvrtc.getVersion())"
    assert user.python("case.yaml", by_name) == "(12, 1)"


@large
@pytest.mark.parametrize(
    ("entry", "wants"),
    [("vllm>=0.6", "torch"), ("vllm==0.7.3", "2.5.1"), ("xformers==0.0.26.post1", "torch==2.3.0")],
)
def test_a_conflict_names_the_torch_that_is_wanted_and_its_fix_locks(user, entry, wants):
    profile = {**TORCH_2_4, "packages": [entry]}
    said = lock(user, profile, status=2).err
    assert wants in said.partition(" wants ")[2].partition("\n")[0]
    assert "warning:" not in lock(user, follow(said, profile)).err


@large
def test_going_back_years_to_fit_torch_is_said(user):
    assert "warning: vllm went back to 0.2." in lock(user, {**TORCH_2_4, "packages": ["vllm"]}).err


@large
@pytest.mark.parametrize("path", sorted((ROOT / "tests/data/healthy").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_healthy_image_is_silent(user, path):
    assert_silent(build(user, yaml.load(path.read_text(), yaml.BaseLoader)))


def test_a_wheel_from_a_newer_system_fails_until_it_is_accepted(site):
    loads = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/libcore.so')"
    files = {"fresh/__init__.py": loads, "fresh/libcore.so": binary_for_glibc("2.38")}
    wheel = packages.wheel(site.folder, "fresh", "1.0", files=files, tag="cp311-cp311-linux_x86_64")
    text = SMALL_2 + f"packages: [./{wheel.name}]\n"
    done = site.build(text, status=1)
    assert list(alarms(done)) == ["import:fresh"]
    assert "GLIBC_2.38" in done.check("import:fresh")
    assert "`skip_imports: [fresh]`" in done.check("import:fresh")
    assert alarms(site.build(text + "skip_imports: [fresh]\n")) == {}
