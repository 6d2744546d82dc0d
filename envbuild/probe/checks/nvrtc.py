"""NVRTC, which compiles kernels at run time for torch and for cuDNN. Compiling needs no GPU."""

from __future__ import annotations

import ctypes
import os
import re

from ..outcomes import CheckContext, CheckWarning, Failure, NotApplicable
from .libraries import bundled

_KERNEL = b'extern "C" __global__ void twice(float *values) { values[threadIdx.x] *= 2; }'


def check_nvrtc(context: CheckContext) -> str:
    own = bundled()
    versioned = sorted(path for name, path in own.items() if re.fullmatch(r"libnvrtc(-[0-9a-f]+)?\.so\.[\d.]+", name))
    if not versioned:
        raise NotApplicable("the wheels hold no NVRTC")
    # cuDNN 8 opens it by the unversioned name, and NVRTC then looks for its other half beside that.
    path = own.get("libnvrtc.so", versioned[0])
    problem = _compile(path)
    if not problem:
        return f"{os.path.basename(path)} compiles a kernel"
    missing = re.search(r"libnvrtc-builtins\.so[\d.]*\d", problem)
    if os.path.islink(path) and missing and missing.group() in own:
        raise Failure(f"{path} does not compile: {problem}. Link {own[missing.group()]} beside it")
    detail = f"{path} does not compile, so operators that torch compiles at run time will fail: {problem}"
    if not context.built_by_envbuild:
        raise CheckWarning(detail)
    fix = "take `flavor: runtime`, whose base has that library" if missing else "take another release of torch"
    raise Failure(f"{detail}. Unless a `run` step or `env` has changed the libraries, {fix}")


def _compile(path: str) -> str:
    """What went wrong, or "" if a kernel compiled."""
    try:
        nvrtc = ctypes.CDLL(path)
        create, compile_program = nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram
    except (OSError, AttributeError) as error:
        return str(error)
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    status = create(ctypes.byref(program), _KERNEL, b"probe.cu", 0, None, None)
    if status:
        return f"NVRTC error {status}"
    status = compile_program(program, 0, None)
    if not status:
        return ""
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value + 1)
    nvrtc.nvrtcGetProgramLog(program, log)
    return " ".join(log.value.decode(errors="replace").split()) or f"NVRTC error {status}"
