"""The profile's `conda` packages. They are installed beside Python, so they are solved together with it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from envbuild.common.errors import InputError
from envbuild.common.versions import major_minor
from envbuild.lock.model import Package, with_dependencies
from envbuild.plan.conda import second_copy_of
from envbuild.profile.conda import conda_name
from envbuild.profile.model import Profile
from envbuild.resolve.conda.request import CondaRequest, LockedPython, Packages
from envbuild.resolve.conda.solver import CondaSolver, Environment, Solution, with_hashes
from envbuild.sources.indexes import Sources


@dataclass(frozen=True)
class Additions:
    """What the profile's `conda` adds, and Python's own packages as they must be beside that."""

    interpreter: Packages
    added: Packages


def lock_additions(
    request: CondaRequest, python: LockedPython, wheels: Sequence[Package], solver: CondaSolver
) -> Additions:
    """`wheels` are all the image's Python packages."""
    profile, earlier = request.profile, request.with_same_entries
    if not profile.conda:
        return Additions(python.interpreter, ())
    limits = _limits(wheels)
    if earlier and set(earlier.interpreter) == set(python.interpreter) and _limits(earlier.packages) == limits:
        return Additions(python.interpreter, earlier.conda)

    solver.sources.progress.step(f"solving {', '.join(profile.conda)} with Python")
    solution = _best_solution(request, python, limits, solver)
    if solution.problem:
        beside = f"what {request.parent.name} holds" if request.parent else f"Python {python.version}"
        raise InputError(
            f"conda-forge cannot give {', '.join(profile.conda)} beside {beside}:\n{solution.problem[:1500]}",
            "correct the name, or loosen the version; a Python package is better listed under `packages`",
            profile.place("conda"),
        )
    _refuse_second_copies(solution.packages, profile)
    return _in_layers(solution.packages, request, python, solver.sources)


def _limits(wheels: Iterable[Package]) -> list[str]:
    """A conda package that is compiled against numpy gets the wheel's."""
    return [f"numpy {major_minor(wheel.version)}.*" for wheel in wheels if wheel.name == "numpy"]


def _best_solution(request: CondaRequest, python: LockedPython, limits: list[str], solver: CondaSolver) -> Solution:
    """Python keeps its libraries if it can, since other images then share its layer."""
    specs = [*request.profile.conda, *(_exactly(package) for package in python.interpreter if package.name == "python")]

    def solve_keeping(packages: Packages) -> Solution:
        constraints = [*limits, *map(_exactly, packages)]
        return solver.solve(Environment(request.platform.conda_folder, request.glibc, specs, constraints))

    held = _held(request, python)
    if request.staying and not (kept := solve_keeping((*held, *request.staying))).problem:
        return kept
    beside_python = solve_keeping(held)
    if request.parent:  # whose layers cannot change
        return beside_python
    free = solve_keeping(())
    return beside_python if _is_as_new(beside_python, free, request.profile) else free


def _held(request: CondaRequest, python: LockedPython) -> Packages:
    """The packages that the image has before the profile's own are added."""
    return (*python.interpreter, *request.parent.conda) if request.parent else python.interpreter


def _exactly(package: Package) -> str:
    build = package.filename.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]
    return f"{package.name} =={package.version} {build}"


def _is_as_new(beside_python: Solution, free: Solution, profile: Profile) -> bool:
    """Whether keeping Python's libraries costs the profile's own entries no release."""
    if beside_python.problem or free.problem:
        return not beside_python.problem
    names = set(map(conda_name, profile.conda))

    def releases(solution: Solution) -> set[tuple[str, str]]:
        return {(package.name, package.version) for package in solution.packages if package.name in names}

    return releases(beside_python) == releases(free)


def _needed_by(solution: Packages) -> dict[str, list[str]]:
    needed_by: dict[str, list[str]] = {package.name: [] for package in solution}
    for package in solution:
        for name in package.requires:
            needed_by.setdefault(name, []).append(package.name)
    return needed_by


def _refuse_second_copies(solution: Packages, profile: Profile) -> None:
    needed_by = _needed_by(solution)
    for entry in profile.conda:
        for name in sorted(with_dependencies([conda_name(entry)], needed_by), reverse=True):
            if thing := second_copy_of(name):
                raise InputError(
                    f"`{entry}` needs conda's {name}, a second {thing} beside the one that `torch` and `cuda` choose",
                    f"list {conda_name(entry)} under `packages` instead; or name a build of it that needs no {thing}",
                    profile.place("conda"),
                )


def _in_layers(solution: Packages, request: CondaRequest, python: LockedPython, sources: Sources) -> Additions:
    """Python's own libraries are its layer, and all else is the profile's."""
    of_python = with_dependencies(["python"], _needed_by(solution))
    if request.parent:
        interpreter = python.interpreter
        below = of_python | {package.name for package in _held(request, python)}
    else:
        libraries = [replace(package, requires=()) for package in solution if package.name in of_python]
        interpreter = with_hashes(libraries, sources)
        below = of_python
    added = [
        replace(package, requires=("python",) if "python" in package.requires else ())
        for package in solution
        if package.name not in below
    ]
    return Additions(interpreter, with_hashes(added, sources))
