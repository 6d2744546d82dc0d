"""The image's Python with its tools, the compiler and the RDMA libraries.

Each is an environment of its own, so that images with other Pythons share the other two layers.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib.metadata import version as installed_version

from packaging.version import Version

from envbuild.common.errors import HostError, InputError
from envbuild.common.platform import LINUX_AMD64, Platform
from envbuild.common.versions import numbers
from envbuild.lock.model import Package
from envbuild.resolve.conda.request import CondaRequest, LockedPython, Packages
from envbuild.resolve.conda.solver import CondaSolver, Environment, with_hashes
from envbuild.resolve.wheels.selection import WheelPlatform, by_version, pin
from envbuild.sources.indexes import PYPI, Sources

RDMA_SPECS = ("rdma-core",)
# Its other dependencies, such as systemd's library, serve only its daemons.
_NEEDED_FOR_RDMA = ("rdma-core", "libnl")
_GCC_BY_GLIBC = (((2, 39), 13), ((2, 36), 12), ((2, 34), 11), ((2, 28), 9), ((2,), 8))
_GLIBC_OF_ANY_HOST = "2.17"


@dataclass(frozen=True)
class Toolchain:
    """`compiler` and `rdma` are empty if the image does without them, or if the channel lacks them."""

    python: LockedPython
    compiler: Packages
    rdma: Packages


def lock_toolchain(request: CondaRequest, solver: CondaSolver) -> Toolchain:
    """Solve the parts that the request leaves open."""
    python = request.python or _python(request, solver)
    compiler = _compiler(request, solver) if request.compiler is None else request.compiler
    rdma = _rdma(request, solver) if request.rdma is None else request.rdma
    return Toolchain(python, compiler, rdma)


def _python(request: CondaRequest, solver: CondaSolver) -> LockedPython:
    wanted, platform, glibc, sources = request.profile.python, request.platform, request.glibc, solver.sources
    sources.progress.step(f"solving Python {wanted}{' and the compiler' if request.compiler is None else ''}")
    solution = solver.solve(Environment(platform.conda_folder, glibc, [_python_spec(wanted)]))
    if solution.problem:
        message = f"conda-forge has no Python {wanted} for {platform} and glibc {glibc}: {solution.problem[:600]}"
        raise InputError(message, "leave out the patch release, or choose another Python")
    version = next(package.version for package in solution.packages if package.name == "python")
    return LockedPython(
        version,
        interpreter=_for_the_lock(solution.packages, sources),
        installers=(lock_uv(WheelPlatform(version, glibc, platform.machine), sources),),
        cross_tools=() if platform == LINUX_AMD64 else _cross_tools(version, solver),
    )


def _python_spec(python: str) -> str:
    # conda-forge also has PyPy, debug and free-threaded builds under the same name.
    build = f"*_cp3{numbers(python)[1]}" if numbers(python) >= (3, 13) else "*_cpython"
    return f"python {python}.* {build}"


def _cross_tools(python: str, solver: CondaSolver) -> Packages:
    """That very release of Python for x86-64, and uv. Bytecode does not depend on the processor."""
    folder, sources = LINUX_AMD64.conda_folder, solver.sources
    solution = solver.solve(Environment(folder, _GLIBC_OF_ANY_HOST, [_python_spec(python)]))
    if solution.problem:
        sources.progress.warn(
            f"the conda-forge channel lacks Python {python} for x86-64, so such a host can only build under emulation",
            f"mirror it in {folder}, and run `envbuild lock --upgrade python`",
        )
        return ()
    return (*_for_the_lock(solution.packages, sources), lock_uv(WheelPlatform(python, _GLIBC_OF_ANY_HOST), sources))


def lock_uv(platform: WheelPlatform, sources: Sources) -> Package:
    """The wheel of uv: the version that envbuild itself runs, or the nearest that the index has."""
    running = Version(installed_version("uv"))
    releases = by_version(sources.links(PYPI, "uv"), "uv")
    same_or_older = [version for version in releases if version <= running]
    newer = sorted(version for version in releases if version > running)
    for version in (*same_or_older, *newer):
        if link := platform.best_wheel(releases[version]):
            return pin("uv", str(version), link, sources)
    raise HostError(
        f"{sources.address(PYPI)} has no uv, which builds packages from source",
        "check the index's URL, or add uv to it",
    )


def compiler_specs(glibc: str, platform: Platform = LINUX_AMD64) -> list[str]:
    """The gcc that systems with this glibc have themselves. What a newer one compiles may not load there."""
    gcc = next(release for oldest, release in _GCC_BY_GLIBC if numbers(glibc) >= oldest)
    return [f"gcc {gcc}.*", f"gxx {gcc}.*", "binutils", f"sysroot_{platform.conda_folder} 2.17.*"]


def _compiler(request: CondaRequest, solver: CondaSolver) -> Packages:
    specs = compiler_specs(request.glibc, request.platform)
    solution = solver.solve(Environment(request.platform.conda_folder, request.glibc, specs))
    if solution.problem:
        solver.sources.progress.warn(
            "the conda-forge channel lacks the compiler, so the image takes gcc from apt, and needs an engine",
            f"mirror {', '.join(specs)}, and run `envbuild lock --upgrade compiler`",
        )
    return _for_the_lock(solution.packages, solver.sources)


def _rdma(request: CondaRequest, solver: CondaSolver) -> Packages:
    """A mirror may lack the libraries, which is an error only if the profile asks for them."""
    solution = solver.solve(Environment(request.platform.conda_folder, request.glibc, RDMA_SPECS))
    if solution.problem:
        message = "the conda-forge channel lacks the RDMA libraries"
        fix = f"mirror {', '.join(RDMA_SPECS)}, and run `envbuild lock --upgrade rdma`; or set `rdma: false`"
        if request.profile.rdma:
            raise InputError(message, fix, request.profile.place("rdma"))
        solver.sources.progress.warn(f"{message}, so NCCL will use TCP", fix)
    return _for_the_lock((package for package in solution.packages if package.name in _NEEDED_FOR_RDMA), solver.sources)


def _for_the_lock(packages: Iterable[Package], sources: Sources) -> Packages:
    return with_hashes((replace(package, requires=()) for package in packages), sources)
