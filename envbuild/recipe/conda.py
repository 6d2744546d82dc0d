"""What an image gets from conda-forge: Python, the compiler, and the profile's `conda` packages."""

from envbuild.common import layout
from envbuild.common.shipped import PAYLOAD
from envbuild.lock.model import Lock
from envbuild.recipe.entries import Text
from envbuild.recipe.steps import InstallConda

_HOOKS = ("envbuild_user", "envbuild_seed")
# conda-meta holds dates, and would make tools take the folder for a conda environment.
_NEVER_NEEDED = ("conda-meta", "CACHEDIR.TAG", ".guard", "man", "share/man", "share/doc", "share/info")
_NOT_FOR_PYTHON = (
    "lib/libpython*.a",
    "lib/python3*/config-*/libpython*.a",
    # conda-forge's Python would link extensions with its own ld, which fails against the base's libraries.
    "compiler_compat/ld",
    "share/python_compiler_compat/ld",
)
# Half of the compiler's size: locales, Objective-C and the sanitizers.
_NOT_FOR_THE_COMPILER = (
    "share",
    "*/sysroot/usr/lib64/locale",
    "*/sysroot/usr/lib64/gconv",
    "*/sysroot/usr/share",
    "libexec/*/cc1obj*",
    "*/lib*san.*",
    "bin/*zstd*",
)
_NOT_FOR_RDMA = ("include", "sbin", "libexec", "share", "lib/pkgconfig", "lib/systemd", "lib/udev", "lib/*.a")


def python_step(lock: Lock) -> InstallConda:
    site = layout.site_packages(lock.python).removeprefix(f"{layout.ENV}/")
    files = {f"{site}/{hook}.py": Text((PAYLOAD / f"{hook}.py").read_bytes()) for hook in _HOOKS}
    files[f"{site}/envbuild.pth"] = Text("".join(f"import {hook}\n" for hook in _HOOKS).encode())
    return InstallConda("python", layout.ENV, lock.interpreter, files, (*_NEVER_NEEDED, *_NOT_FOR_PYTHON))


def rdma_step(lock: Lock) -> InstallConda:
    return InstallConda("rdma", layout.RDMA, lock.rdma, {}, (*_NEVER_NEEDED, *_NOT_FOR_RDMA))


def added_step(lock: Lock) -> InstallConda:
    """The profile's own. Unless they have Python modules, the layer does not depend on which wheels there are."""
    python = next(package for package in lock.interpreter if package.name == "python")
    has_modules = any(package.requires for package in lock.conda)
    wheels = tuple(package.name for package in lock.packages) if has_modules else ()
    return InstallConda("conda", layout.ENV, lock.conda, {}, (*_NEVER_NEEDED, *_NOT_FOR_PYTHON), python, wheels)


def compiler_step(lock: Lock) -> InstallConda:
    return InstallConda("compiler", layout.COMPILER, lock.compiler, {}, (*_NEVER_NEEDED, *_NOT_FOR_THE_COMPILER))
