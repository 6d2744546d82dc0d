"""What conda's package names stand for. Names are in their canonical form, so _ is -."""

import re
from enum import Enum

from envbuild.plan.conda import second_copy_of

PYPI_NAMES = {
    "pytorch": "torch",
    "pytorch-gpu": "torch",
    "pytorch-cpu": "torch",
    "opencv": "opencv-python-headless",
    "py-opencv": "opencv-python-headless",
    "matplotlib-base": "matplotlib",
    "seaborn-base": "seaborn",
    "numpy-base": "numpy",
    "pytables": "tables",
    "msgpack-python": "msgpack",
    "python-graphviz": "graphviz",
    "python-xxhash": "xxhash",
    "python-tzdata": "tzdata",
    "python-fastjsonschema": "fastjsonschema",
    "python-lmdb": "lmdb",
    "py-xgboost": "xgboost",
    "pyg": "torch-geometric",
    "pytorch-geometric": "torch-geometric",
    "pytorch-scatter": "torch-scatter",
    "pytorch-sparse": "torch-sparse",
    "pytorch-cluster": "torch-cluster",
    "pytorch-spline-conv": "torch-spline-conv",
    "brotli-python": "brotli",
    "pyqt": "pyqt5",
}
# Before 2.3, it cannot be imported without these. conda's package brings them, and PyPI's does not.
WITH_OLD_PYG = ("torch-scatter", "torch-sparse")
CUDA_OF_TORCH = ("cudatoolkit", "pytorch-cuda", "cuda-version")
WITH_NVCC = ("cudatoolkit-dev", "cuda", "cuda-toolkit", "cuda-nvcc", "cuda-compiler", "nvcc-linux-64")
# Nobody lists these by hand.
ONLY_IN_EXPORTS = ("-libgcc-mutex", "-openmp-mutex", "ld-impl-linux-64", "libffi", "ncurses", "readline")

# Programs and libraries that people ask for. PyPI has nothing of these names, or something else.
_NATIVE = re.compile(
    r"aria2|awscli|boost|boost-cpp|ceres-solver|cgal|colmap|curl|eigen|espeak(-ng)?|ffmpeg|fftw|git|git-lfs|glew|glfw"
    r"|go|graphviz|gsl|hdf5|hhsuite|hmmer|htop|imagemagick|kalign2|make|mesalib|mpich|nodejs|openexr|openjdk|openmpi"
    r"|p7zip|pandoc|parallel|pkg-config|poppler|portaudio|rclone|rsync|rust|sox|sparsehash|suitesparse|tesseract|tmux"
    r"|unrar|unzip|vim|wget|zip"
)
# In an export, these came with matplotlib, h5py and their like, whose wheels bring their own.
_NATIVE_ONLY_BY_HAND = re.compile(r"lib(?!rosa|cst|clang|sass|gcc|stdcxx|gfortran|gomp|c?blas|lapack).+|jpeg|x26[45]")
_USUALLY_PULLED_IN = ("boost", "boost-cpp", "curl", "eigen", "fftw", "hdf5", "suitesparse")
_COMPILERS = re.compile(r"(gcc|gxx)(-linux-64)?|(c-|cxx-)compiler|compilers")
_PLUMBING = re.compile(
    r"-.*|lib(?!rosa|cst|clang|sass).*|cuda-.*|mkl.*|intel-.*|xorg-.*|.*-impl-.*|.*-(base|mutex|linux-64)|conda.*"
    r"|llvm-openmp|(open)?blas|brotli-bin|bzip2|ca-certificates|expat|freetype|giflib|gmp|gnutls|icu|jpeg|lame|lcms2"
    r"|lerc|lz4-c|mpc|mpfr|ncurses|nettle|nomkl|openh264|openjpeg|openssl|pip|python-abi|readline|setuptools|sqlite|tbb"
    r"|tk|torchtriton|tzdata|wheel|x264|xz|yaml|zlib|zstd"
)


class Role(Enum):
    PYTHON = "it comes from PyPI"
    NATIVE = "it goes under `conda`"
    COMPILER = "the image's own compiler does for it"
    PLUMBING = "wheels do not need it"


def role_of(name: str, build: str, *, is_export: bool) -> Role:
    if name in PYPI_NAMES or name in ("torchvision", "torchaudio", "triton", "torch"):
        return Role.PYTHON
    if _COMPILERS.fullmatch(name):
        return Role.COMPILER
    if second_copy_of(name):
        return Role.PLUMBING
    if build.startswith("py") and not _PLUMBING.fullmatch(name):
        return Role.PYTHON
    if _NATIVE.fullmatch(name):
        return Role.PLUMBING if is_export and name in _USUALLY_PULLED_IN else Role.NATIVE
    if _NATIVE_ONLY_BY_HAND.fullmatch(name) and not is_export and not build:
        return Role.NATIVE
    # The build of a Python package has py in its name.
    is_native_build = is_export and build and "py" not in build
    return Role.PLUMBING if _PLUMBING.fullmatch(name) or is_native_build else Role.PYTHON
