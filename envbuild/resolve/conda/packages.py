"""The profile's `conda` packages. They are installed beside Python, so they are solved together with it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from envbuild.common.errors import InputError
from envbuild.common.versions import major_minor
from envbuild.lock.inputs import stale_keys
from envbuild.lock.model import Lock, Package, with_dependencies
from envbuild.plan.conda import second_copy_of
from envbuild.profile.conda import conda_name
from envbuild.profile.model import Profile
from envbuild.resolve.conda.interpreter import Environment, solve_environments, with_hashes
from envbuild.sources.indexes import Sources


def with_conda_packages(
    lock: Lock, profile: Profile, sources: Sources, previous: Lock | None, upgrade: Collection[str]
) -> Lock:
    """The lock with those packages. Python keeps its libraries if it can, since other images then share its layer."""
    if not profile.conda:
        return replace(lock, conda=())
    held = (*lock.interpreter, *(lock.parent.conda if lock.parent else ()))
    earlier = previous.conda if previous and "conda" not in upgrade else ()
    staying = tuple(package for package in earlier if canonicalize_name(package.name) not in upgrade)
    if previous and staying == previous.conda and _is_same_question(lock, previous, profile):
        return replace(lock, conda=previous.conda)

    sources.progress.step(f"solving {', '.join(profile.conda)} with Python")
    python = next(package for package in lock.interpreter if package.name == "python")
    # A conda package that is compiled against numpy gets the wheel's.
    limits = [f"numpy {major_minor(p.version)}.*" for p in lock.packages if p.name == "numpy"]
    specs = [*profile.conda, _exactly(python)]
    folder = lock.target.conda_folder
    questions = [
        Environment(folder, specs, [*limits, *map(_exactly, (*held, *staying))]),
        Environment(folder, specs, [*limits, *map(_exactly, held)]),
        Environment(folder, specs, limits),
    ]
    kept, beside_python, free = solve_environments(questions, lock.base.glibc, sources)
    if staying and not isinstance(kept, str):
        solution = kept
    elif lock.parent or _is_as_new(beside_python, free, profile):
        solution = _required(beside_python, lock, profile)
    else:
        solution = _required(free, lock, profile)
    _refuse_second_copies(solution, profile)
    return _with_solution(lock, solution, sources)


def _is_same_question(lock: Lock, previous: Lock, profile: Profile) -> bool:
    def surroundings(one: Lock) -> tuple[object, ...]:
        numpy = [major_minor(package.version) for package in one.packages if package.name == "numpy"]
        return set(one.interpreter), one.start, numpy

    is_whole = set(map(conda_name, profile.conda)) <= {p.name for p in (*previous.interpreter, *previous.all_conda)}
    return is_whole and "conda" not in stale_keys(previous, profile) and surroundings(lock) == surroundings(previous)


def _exactly(package: Package) -> str:
    build = package.filename.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]
    return f"{package.name} =={package.version} {build}"


def _is_as_new(beside_python: list[Package] | str, free: list[Package] | str, profile: Profile) -> bool:
    """Whether keeping Python's libraries costs the profile's own entries no release."""
    if isinstance(beside_python, str) or isinstance(free, str):
        return not isinstance(beside_python, str)
    names = set(map(conda_name, profile.conda))
    one, other = ({(p.name, p.version) for p in found if p.name in names} for found in (beside_python, free))
    return one == other


def _required(answer: list[Package] | str, lock: Lock, profile: Profile) -> list[Package]:
    if isinstance(answer, str):
        beside = f"what {lock.parent.name} holds" if lock.parent else f"Python {lock.python}"
        raise InputError(
            f"conda-forge cannot give {', '.join(profile.conda)} beside {beside}:\n{answer[:1500]}",
            "correct the name, or loosen the version; a Python package is better listed under `packages`",
            profile.place("conda"),
        )
    return answer


def _needed_by(solution: Sequence[Package]) -> dict[str, list[str]]:
    needed_by: dict[str, list[str]] = {package.name: [] for package in solution}
    for package in solution:
        for name in package.requires:
            needed_by.setdefault(name, []).append(package.name)
    return needed_by


def _refuse_second_copies(solution: list[Package], profile: Profile) -> None:
    needed_by = _needed_by(solution)
    for entry in profile.conda:
        for name in sorted(with_dependencies([conda_name(entry)], needed_by), reverse=True):
            if thing := second_copy_of(name):
                raise InputError(
                    f"`{entry}` needs conda's {name}, a second {thing} beside the one that `torch` and `cuda` choose",
                    f"list {conda_name(entry)} under `packages` instead; or name a build of it that needs no {thing}",
                    profile.place("conda"),
                )


def _with_solution(lock: Lock, solution: list[Package], sources: Sources) -> Lock:
    """Python's own libraries are its layer, and all else is the profile's."""
    inherited = {package.name for package in (*lock.interpreter, *lock.parent.conda)} if lock.parent else set()
    of_python = with_dependencies(["python"], _needed_by(solution))
    interpreter = [replace(package, requires=()) for package in solution if package.name in of_python]
    added = [
        replace(package, requires=("python",) if "python" in package.requires else ())
        for package in solution
        if package.name not in of_python and package.name not in inherited
    ]
    if not lock.parent:
        lock = replace(lock, interpreter=with_hashes(interpreter, sources))
    return replace(lock, conda=with_hashes(added, sources))
