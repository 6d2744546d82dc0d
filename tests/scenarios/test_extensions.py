"""Extensions, compiled by a real nvcc in a stand-in devel base."""

import pytest

from tests.rig import packages
from tests.rig.site import REAL_2, SMALL_2

KERNEL = "__global__ void twice(float *values) { values[threadIdx.x] *= 2; }\n"
# With the made-up torch there is no torch.utils.cpp_extension, so this calls nvcc as that would.
BY_HAND = """
import os, subprocess, sys, torch
if "bdist_wheel" in sys.argv:
    assert torch.version.cuda == "11.8" and os.environ["FORCE_CUDA"] == "1"
    codes = [arch.replace(".", "") for arch in os.environ["TORCH_CUDA_ARCH_LIST"].split(";")]
    flags = [f"-gencode=arch=compute_{code},code=sm_{code}" for code in codes]
    subprocess.run(["nvcc", *flags, "-shared", "-Xcompiler=-fPIC", "k.cu", "-o", "kernels/ops.so"], check=True)
"""
WITH_TORCH = "from torch.utils.cpp_extension import BuildExtension, CUDAExtension"
BINDING = """
#include <torch/library.h>
#include <Python.h>
int64_t answer() { return 42; }
TORCH_LIBRARY(kernels, library) { library.def("answer", &answer); }
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "ops", nullptr, -1};
PyMODINIT_FUNC PyInit_ops() { return PyModule_Create(&module); }
"""


@pytest.fixture
def devel(devel_image):
    return f"devel_base: {devel_image}\nextensions: [./kernels]\n"


@pytest.fixture
def kernels(site):
    packages.project(
        site.folder / "kernels",
        "kernels",
        requires=["tiny"],
        setup_extra=BY_HAND,
        arguments="package_data={'': ['*.so']}",
    )
    site.write("kernels/k.cu", KERNEL)


def test_an_extension_is_built_for_the_targets(site, devel, kernels):
    done = site.build(SMALL_2 + devel + "targets: {gpus: [A100, RTX 4090]}\n")
    assert done.check("extension:kernels") == "pass: imports; kernels for 8.0 8.6; they cover A100, RTX 4090"
    assert "tiny" in site.pins() and site.python("p.yaml", "import shutil; print(shutil.which('nvcc'))") == "None"


@pytest.mark.large
def test_an_extension_is_judged_by_its_binary(site, devel, kernels):
    done = site.build(
        SMALL_2 + devel + "targets: {gpus: [A100]}\nenv: {TORCH_CUDA_ARCH_LIST: 7.5}\n", "--builder=classic", status=1
    )
    assert done.check("extension:kernels") == "fail: ops.so has kernels for 7.5, and none for the target A100 (8.0)"


@pytest.mark.large
def test_a_real_torch_extension(real_2, devel, docker):
    modules = (
        "ext_modules=[CUDAExtension('kernels.ops', ['k.cu', 'binding.cpp'])], cmdclass={'build_ext': BuildExtension}"
    )
    packages.project(
        real_2.folder / "kernels", "kernels", requires=["torch", "six"], setup_extra=WITH_TORCH, arguments=modules
    )
    real_2.write("kernels/k.cu", KERNEL)
    real_2.write("kernels/binding.cpp", BINDING)
    text = REAL_2 + devel + "targets: {gpus: [A100]}\n"
    done = real_2.build(text, name="extended")
    assert done.check("extension:kernels") == "pass: imports; kernels for 8.0; they cover A100"
    assert real_2.python("extended.yaml", "import torch, six, kernels.ops; print(torch.ops.kernels.answer())") == "42"
    done = real_2.build(text + "env: {TORCH_CUDA_ARCH_LIST: 7.5}\n", name="extended", status=1)
    assert "none for the target A100" in done.check("extension:kernels")
    real_2.write("kernels/binding.cpp", "#undef _GLIBCXX_USE_CXX11_ABI\n#define _GLIBCXX_USE_CXX11_ABI 1\n" + BINDING)
    assert "C++ ABI" in real_2.build(text, name="extended", status=1).check("extension:kernels")
