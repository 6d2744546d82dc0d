"""The probe's own logic, in a venv with a made-up torch and real little libraries."""

import json
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from envbuild.building.assembly.links import library_links
from envbuild.common import layout
from envbuild.common.shipped import PROBE
from tests.rig import nvidia, packages
from tests.rig.site import Done

TORCH = packages.TORCH.format(version="2.0.1+cu118", cuda="11.8", cudnn=8700)
LOAD_CUDNN = "import ctypes, os; ctypes.CDLL(os.path.dirname(__file__) + '/lib/libcudnn.so.8')\n"


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.site = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
        (self.site / "torch").mkdir()
        self.torch(TORCH)

    def torch(self, source):
        (self.site / "torch/__init__.py").write_text(source)

    def probe(self, *flags, expected=(), **env):
        (self.folder / "expected").write_text(json.dumps({"container": False, "compiler": False, **dict(expected)}))
        command = [self.folder / "bin/python", PROBE, "--json", "--expect", self.folder / "expected", *flags]
        done = subprocess.run(command, env={"PATH": "/usr/bin:/bin", **env}, capture_output=True, text=True)
        return Done(done.returncode, f"[{done.stdout}]", done.stderr)


@pytest.fixture
def env(tmp_path):
    return Environment(tmp_path / "env")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("ctypes.string_at(0)", "crashed with SIGSEGV"),
        ("time.sleep(600)", "no answer after 5 s"),
        ("os._exit(0)", "exited"),
    ],
)
def test_a_crash_or_a_hang_fails_that_check_and_the_rest_still_run(env, fault, words):
    env.torch(TORCH + f"import ctypes, os, time\nbackends.cudnn.version = lambda: {fault}\n")
    done = env.probe("--no-gpu", "--timeout=5")
    assert (done.status, done.report["verdict"]) == (1, "failed")
    assert done.check("cudnn").startswith("fail") and words in done.check("cudnn")
    assert done.check("architectures").startswith("pass")


def test_an_ancient_torch_is_named_as_the_cause(env, laptop):
    env.torch("__version__ = '0.1.12_2'")
    assert "torch 0.1.12_2 is the cause" in laptop("doctor", "--python", env.folder, status=1).out


def test_a_cpu_build_fails_naming_both(env):
    env.torch(TORCH + "version.cuda = None; __version__ = '1.11.0+cpu'")
    detail = env.probe(expected={"torch": "1.11.0", "cuda": "11.5"}).check("torch")
    assert detail.startswith("fail") and "CUDA 11.5" in detail and "1.11.0+cpu" in detail


@pytest.mark.parametrize("code", [803, 804])
def test_a_driver_error_is_explained_with_the_libcuda_that_loaded(env, tmp_path, code):
    library = nvidia.libcuda(tmp_path / "compat", error=code)
    done = env.probe(LD_LIBRARY_PATH=str(library.parent))
    assert (done.status, done.report["verdict"]) == (3, "static-only")
    assert done.check("gpu").startswith(f"skip: CUDA error {code} from {library}")
    assert done.check("loader-path").startswith("warn")


def test_a_card_without_kernels_is_skipped_unless_it_is_a_target(env, tmp_path):
    path = str(nvidia.libcuda(tmp_path / "driver", capabilities=[90]).parent)
    done = env.probe(LD_LIBRARY_PATH=path)
    assert done.report["verdict"] == "static-only" and "not a target" in done.check("gpu0:device")
    assert done.report["gpus"][0]["pci_bus"] == "0000:00:00.0"
    done = env.probe(expected={"targets": [{"name": "H100", "capability": "9.0"}]}, LD_LIBRARY_PATH=path)
    assert done.check("gpu0:device").startswith("fail") and "H100" in done.check("architectures")


def test_a_second_cudnn_is_named_though_only_a_backward_pass_would_load_it(env, tmp_path):
    own = env.site / "torch/lib"
    for name in ("libcudnn.so.8", "libcudnn_cnn_train.so.8"):
        nvidia.compile_library(own / name, "int own;")
    env.torch(TORCH + LOAD_CUDNN)
    assert env.probe("--no-gpu").check("cudnn-libraries").startswith("pass: 1 parts")
    other = nvidia.compile_library(tmp_path / "system/libcudnn_cnn_train.so.8", "int other;")
    detail = env.probe("--no-gpu", LD_LIBRARY_PATH=str(other.parent)).check("cudnn-libraries")
    assert detail.startswith(f"fail: {other} shadows {own / other.name}")


# Like NVRTC 11.1, it opens its other half by a name with the version, which torch 1.8's wheel does not have.
NVRTC = """
#include <dlfcn.h>
#include <string.h>
static const char problem[] = "nvrtc: error: failed to open libnvrtc-builtins.so.11.1.";
int nvrtcCreateProgram(void) { return 0; }
int nvrtcCompileProgram(void) { return dlopen("libnvrtc-builtins.so.11.1", RTLD_NOW) ? 0 : 7; }
int nvrtcGetProgramLogSize(void *program, size_t *size) { *size = sizeof problem; return 0; }
int nvrtcGetProgramLog(void *program, char *log) { strcpy(log, problem); return 0; }
"""


def add_links(env):
    in_image = layout.site_packages("3.11")
    paths = [f"{in_image}/torch/lib/{path.name}" for path in (env.site / "torch/lib").iterdir()]
    for link, target in library_links(paths, "3.11").items():
        (env.site / Path(link).relative_to(in_image)).symlink_to(Path(target).name)


@pytest.mark.parametrize("builtins", ["libnvrtc-builtins.so", "libnvrtc-builtins-07fb3db5.so.11.1"])
def test_nvrtc_fails_until_its_builtins_have_the_name_that_it_opens(env, builtins):
    own = env.site / "torch/lib"
    nvidia.compile_library(own / "libnvrtc-3a20f2b6.so.11.1", NVRTC, "-Wl,-rpath,$ORIGIN")
    nvidia.compile_library(own / builtins, "int builtins;")
    assert env.probe("--no-gpu", expected={"packages": {}}).check("nvrtc").startswith("fail")
    add_links(env)
    assert env.probe("--no-gpu", expected={"packages": {}}).check("nvrtc").startswith("pass")


def test_cudnn_may_lack_the_driver_but_not_libnvrtc_which_the_installer_provides(env, tmp_path):
    own = env.site / "torch/lib"
    needs = [nvidia.libcuda(tmp_path / "absent"), nvidia.compile_library(tmp_path / "absent/libnvrtc.so", "int nvrtc;")]
    nvidia.compile_library(own / "libcudnn.so.8", "int own;")
    nvidia.compile_library(own / "libcudnn_cnn_infer.so.8", "int part;", "-Wl,--no-as-needed,-rpath,$ORIGIN", *needs)
    nvidia.compile_library(own / "libnvrtc-672ee683.so.11.2", "int nvrtc;")
    env.torch(TORCH + LOAD_CUDNN)
    assert "libnvrtc.so" in env.probe("--no-gpu").check("cudnn-libraries")
    add_links(env)
    assert env.probe("--no-gpu").check("cudnn-libraries").endswith("1 more need the driver")
