"""What is known of libraries by their names: which come with the driver, which are optional, and where apt has them."""

from __future__ import annotations

import re
from typing import Iterable

# The host supplies these to a container that has a GPU.
DRIVER = re.compile(r"lib(cuda|nvidia-[\w-]+|nvcuvid|nvoptix)\.so")
# These have one version for each major release of CUDA. cuDNN's majors are its own.
CUDA_TOOLKIT = re.compile(
    r"lib(cudart|cublas|cublasLt|cufft|curand|cusolver|cusparse|nvrtc|nvJitLink|npp\w+|nvjpeg)\.so"
)
CUDNN = re.compile(r"libcudnn\w*\.so")
# These have CUDA's own major version.
CUDA_MAJOR = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink|npp\w+|nvjpeg)\.so\.(\d+)")
# NVIDIA names a wheel after its library, but for those that start so.
_NVIDIA_PROJECTS = {"cudart": "cuda-runtime", "nvrtc": "cuda-nvrtc", "cublas": "cublas", "cudnn": "cudnn", "npp": "npp"}
# A binary that needs one of these is a plug-in, which its package loads only where that software is.
_OPTIONAL = {
    "TensorRT": "nvinfer|nvonnxparser|nvparsers|tensorrt",
    "NVIDIA's add-ons": "nccl|cutensor|cusparseLt|cudss|cufile|nvshmem|nvcomp|cupti|nvToolsExt|nvperf|gdrapi|nvvm",
    "ROCm": "amdhip|hip|roc|rccl|MIOpen|hsa|migraphx|amd_",
    "other accelerators": "sycl|ze_|OpenCL|mkl|imf|svml|intlc|irng|iomp|openvino|synapse|ascend|tpu|neuron|nrt|vulkan",
    "MPI": "mpi|open-|pmi|oshmem|orte",
    "fabrics and cluster storage": "ibverbs|rdmacm|ibumad|mlx|efa|fabric|uc[cmpst]|psm|xpmem|cxi|lustre|hdfs|slurm",
    "GUI back ends": "Qt|X[a-z1]|xcb|xkb|wayland|E?GL|OpenGL|OSMesa|SM\\.|ICE\\.|g[dt]k|tk|tcl|glib|gthread|gobject",
    "media back ends": "av(codec|format|util|filter|device)|sw(scale|resample)|sox|gst|pulse|asound|jack",
    "other runtimes": "tbb|jvm|python\\d|c\\.musl|tensorflow",
}
_OPTIONAL_PATTERN = re.compile("lib(" + "|".join(_OPTIONAL.values()) + ")")

# Debian and Ubuntu name a library's package after it: libfoo.so.2 is in libfoo2. These are common exceptions.
_APT_EXCEPTIONS = {
    r"lib(glib|gthread|gobject|gio|gmodule)-2\.0\.so\.0": "libglib2.0-0",
    r"libgtk-3\.so\.0|libgdk-3\.so\.0": "libgtk-3-0",
    r"lib(gtk|gdk)-x11-2\.0\.so\.0": "libgtk2.0-0",
    r"libatk-1\.0\.so\.0": "libatk1.0-0",
    r"libgst(reamer|base)-1\.0\.so\.0": "libgstreamer1.0-0",
    r"libGLU\.so\.1": "libglu1-mesa",
    r"libGLESv2\.so\.2": "libgles2",
    r"libGLdispatch\.so\.0": "libglvnd0",
    r"libOpenCL\.so\.1": "ocl-icd-libopencl1",
    r"libSDL2-2\.0\.so\.0": "libsdl2-2.0-0",
    r"libQt5(\w+)\.so\.5": "qtbase5-dev",
    r"libz\.so\.1": "zlib1g",
    r"libbz2\.so\.1(\.0)?": "libbz2-1.0",
    r"libcrypto\.so\.3": "libssl3",
    r"libcrypto\.so\.1\.1": "libssl1.1",
    r"libgomp\.so[\d.]*": "libgomp1",
    r"libgcc_s\.so\.1": "libgcc-s1",
    r"libxml2\.so\.2": "libxml2",
    r"libxslt\.so\.1": "libxslt1.1",
    r"libgssapi_krb5\.so\.2": "libgssapi-krb5-2",
    r"libnss(util)?3\.so|libsmime3\.so": "libnss3",
    r"libpulse(-simple)?\.so\.0": "libpulse0",
    r"libjack\.so\.0": "libjack-jackd2-0",
    r"libharfbuzz\.so\.0": "libharfbuzz0b",
    r"libudev\.so\.1": "libudev1",
    r"libopenblas\.so\.0": "libopenblas0-pthread",
    r"libomp\.so(\.5)?": "libomp-dev",
    r"libmpi(_cxx|_mpifh)?\.so\.40": "openmpi-bin",
    r"libmpi(ch)?\.so\.12": "mpich",
    r"libmlx5\.so\.1|libefa\.so\.1": "ibverbs-providers",
    r"libmysqlclient\.so\.\d+": "default-libmysqlclient-dev",
    r"lib(av(codec|format|util|filter|device)|sw(scale|resample))\.so[\d.]*": "ffmpeg",
    r"libturbojpeg\.so(\.0)?": "libturbojpeg0-dev",
    r"libvips\.so(\.42)?": "libvips42",
    r"libsndfile\.so": "libsndfile1",
    r"libMagickWand.*": "libmagickwand-dev",
}
# Packages open these through ctypes, and name them without a version when that fails.
_APT_BY_STEM = {
    "sndfile": "libsndfile1",
    "portaudio": "libportaudio2",
    "magic": "libmagic1",
    "zbar": "libzbar0",
    "cairo": "libcairo2",
    "openslide": "libopenslide0",
    "fluidsynth": "fluidsynth",
    "espeak": "espeak-ng",
    "osmesa": "libosmesa6",
    "egl": "libegl1",
    "glu": "libglu1-mesa",
    "gl": "libgl1",
}


def is_optional(library: str) -> bool:
    return bool(_OPTIONAL_PATTERN.match(library))


def is_cuda(library: str) -> bool:
    return bool(CUDA_TOOLKIT.match(library) or CUDNN.match(library))


def family(library: str) -> str:
    """libcublas.so.12 gives libcublas."""
    return library.partition(".so")[0]


def nvidia_wheel(library: str, cuda: str) -> str:
    """The requirement for NVIDIA's wheel that holds this library for this CUDA, or "" if there is none."""
    stem, _, version = library.lower()[len("lib") :].partition(".so.")
    major, cuda_major = version.partition(".")[0], cuda.partition(".")[0]
    if not major or int(cuda_major) < 11 or (CUDA_MAJOR.match(library) and major != cuda_major):
        return ""
    project = next((name for prefix, name in _NVIDIA_PROJECTS.items() if stem.startswith(prefix)), stem)
    has_suffix = int(cuda_major) < 13 or project == "cudnn"
    return f"nvidia-{project}-cu{cuda_major}=={major}.*" if has_suffix else f"nvidia-{project}=={major}.*"


def apt_packages(libraries: Iterable[str]) -> list[str]:
    """The system packages that hold these libraries, as far as their names tell."""
    return sorted({_apt_package(library) for library in libraries} - {""})


def apt_package_named_in(message: str) -> str:
    """The system package for a library that an error names only in words, or ""."""
    if not re.search(r"librar|\blib[a-z]", message, re.IGNORECASE):
        return ""
    for stem, package in _APT_BY_STEM.items():
        if re.search(rf"\b(lib)?{stem}\b", message, re.IGNORECASE):
            return package
    return ""


def _apt_package(library: str) -> str:
    for pattern, package in _APT_EXCEPTIONS.items():
        if re.fullmatch(pattern, library):
            return package
    named = re.fullmatch(r"(lib[\w.+-]+)\.so\.(\d[\d.]*)", library)
    is_from_a_wheel = re.search(r"-[0-9a-f]{8}\.", library)  # auditwheel adds such a hash to the copies that it makes
    if not named or is_from_a_wheel or is_cuda(library):
        return ""
    stem, version = named.groups()
    separator = "-" if stem[-1].isdigit() else ""
    return f"{stem}{separator}{version}".lower().replace("_", "-")
