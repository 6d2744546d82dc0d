"""Chooses torch, CUDA and Python: from the flags, then from the files, then from the catalog and the index."""

import re
from dataclasses import replace
from pathlib import Path

from envbuild.catalog import COMPANIONS, Catalog
from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.versions import major_minor, numbers
from envbuild.importing.asking import Index
from envbuild.importing.found import Found
from envbuild.plan.choose import Choice, better_than_pypis, builds_to_choose_from, matching_builds, newest_profile
from envbuild.plan.compatibility import current_gpus_of
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import Requirement, admits_python

_KEYS = ("torch", "cuda", "python")


class Chooser:
    """`draft` is the profile so far, with the flags' versions. `limits` are on torch, its companions and numpy."""

    def __init__(self, draft: Profile, limits: list[Requirement], found: Found, catalog: Catalog) -> None:
        self.found = found
        self.catalog = catalog
        self.flags = {key: getattr(draft, key) for key in _KEYS}
        if found.value("cuda") == "cpu":
            asks_for_cpu = found.stated.pop("cuda")
            found.notes.append(f"assumed: a CUDA build, although {asks_for_cpu.where} asks for the CPU one")
        self.wanted = replace(
            draft,
            torch=draft.torch or found.value("torch"),
            cuda=draft.cuda or found.value("cuda"),
            python=draft.python or found.value("python"),
            packages=tuple(limits),
            constraints=(),
        )

    def choose(self, source: Path, index: Index | None, requirements: list[Requirement]) -> Profile:
        """A profile with the three versions. `requirements` are those that should have wheels for its Python."""
        self._correct_companions()
        if not self._builds(self.wanted):
            raise self._no_such_build(source)
        self._follow_hints()
        builds = self._in_order_of_preference()
        options = [(choice, python) for choice in builds for python in self._pythons(choice)]
        choice, python = options[0]
        lacking: list[Requirement] = []
        if index:
            (choice, python), lacking = self._with_most_wheels(options, index, requirements)
        profile = replace(choice.plan.profile, python=python)
        self._tell_of_assumptions(profile, choice, is_first_option=(choice, python) == options[0])
        if lacking:
            names = ", ".join(entry.name + entry.specifier for entry in lacking)
            self.found.notes.append(f"no wheel for Python {python}, so they are compiled or cannot be locked: {names}")
        return profile

    def _builds(self, wanted: Profile) -> list[Choice]:
        """The builds that fit, and that have a Python which the project allows."""
        if wanted.python and not self.flags["python"] and not self._is_allowed(wanted.python):
            return []
        choices = builds_to_choose_from(wanted, self.catalog)
        return [choice for choice in choices if wanted.python or any(map(self._is_allowed, _known_pythons(choice)))]

    def _is_allowed(self, python: str) -> bool:
        return all(admits_python(limit, python) for limit in self.found.python_limits)

    def _correct_companions(self) -> None:
        """Drop a companion's pin that is one patch release off, or that is for the torch which a flag replaces."""
        if not self.wanted.torch:
            return
        torch = self.wanted.torch
        builds = self.catalog.builds_for(self.found.platform)
        releases = [build for build in builds if torch in (build.torch, major_minor(build.torch))]
        limits = []
        for limit in self.wanted.packages:
            matching = []
            if limit.name in COMPANIONS:
                matching = [build.version_of(limit.name) for build in releases if build.version_of(limit.name)]
            pinned = re.fullmatch(r"==([\d.]+)", limit.specifier)
            if not matching or any(map(limit.admits, matching)):
                limits.append(limit)
            elif self.flags["torch"] or (pinned and numbers(pinned[1])[:2] == numbers(matching[-1])[:2]):
                self.found.notes.append(
                    f"assumed: {limit.name} {matching[-1]}, which goes with torch {self.wanted.torch}, "
                    f"in place of {limit.name}{limit.specifier} ({limit.place})"
                )
            else:
                limits.append(limit)
        self.wanted = replace(self.wanted, packages=tuple(limits))

    def _follow_hints(self) -> None:
        for hint in self.found.hints:
            held = getattr(self.wanted, hint.key)
            if self.flags[hint.key] or major_minor(held) == major_minor(hint.value):
                continue
            if hint.value == "cpu":
                self.found.notes.append(f"assumed: a CUDA build, although {hint.where} has the CPU one")
                continue
            values: dict[str, str] = {key: getattr(self.wanted, key) for key in _KEYS} | {hint.key: hint.value}
            hinted = replace(self.wanted, torch=values["torch"], cuda=values["cuda"], python=values["python"])
            if not held and self._may_follow(hinted, hint.key):
                self.wanted = hinted
            else:
                subject = f"torch {self.wanted.torch}" if self.wanted.torch else "the project"
                self.found.notes.append(
                    f"not followed: {hint.where} means {hint.key} {hint.value}, and no such build fits {subject}"
                )

    def _may_follow(self, hinted: Profile, key: str) -> bool:
        """A hint is too weak to lead away from the builds that the catalog lists."""
        if matching_builds(self.wanted, self.catalog):
            if not matching_builds(hinted, self.catalog):
                return False
        elif key == "cuda":  # the release is not listed, so its series must have that CUDA
            series = replace(hinted, torch=major_minor(hinted.torch), packages=())
            if not matching_builds(series, self.catalog):
                return False
        return any(choice.plan.base for choice in self._builds(hinted))

    def _in_order_of_preference(self) -> list[Choice]:
        """The newest first. With no CUDA stated, pip installed PyPI's own build, so only a better one replaces it."""
        choices = [choice for choice in self._builds(self.wanted) if choice.plan.base]
        from_pypi = [choice for choice in choices if choice.plan.build.on_pypi]
        if from_pypi and not self.wanted.cuda:
            return [better_than_pypis(choice, choices) for choice in reversed(from_pypi)]
        best, _ = newest_profile(self.wanted, self.catalog)  # it raises if there is none
        choices.reverse()
        return sorted(choices, key=lambda choice: choice.plan.profile != best)

    def _pythons(self, choice: Choice) -> list[str]:
        """The build's usual Python first, then the older ones, and the newest last."""
        if self.wanted.python:
            return [major_minor(self.wanted.python)]
        usual = choice.plan.python
        older = [python for python in _known_pythons(choice)[::-1] if numbers(python) <= numbers(usual)]
        newer = [python for python in _known_pythons(choice) if python not in older]
        allowed = [python for python in (*older, *newer) if self._is_allowed(python)]
        return [python for python in allowed if python not in choice.plan.build.companions_lack] or allowed

    def _with_most_wheels(
        self, options: list[tuple[Choice, str]], index: Index, requirements: list[Requirement]
    ) -> tuple[tuple[Choice, str], list[Requirement]]:
        """The first option that lacks the fewest wheels, and those that it lacks."""
        lacking: dict[tuple[str, str], list[Requirement]] = {}
        for choice, python in options:
            platform = (python, choice.plan.glibc)
            if platform not in lacking:
                lacking[platform] = index.lacking_wheels(requirements, *platform, self.found.platform.machine)
            if not lacking[platform]:
                return (choice, python), []
        choice, python = min(options, key=lambda option: len(lacking[option[1], option[0].plan.glibc]))
        return (choice, python), lacking[python, choice.plan.glibc]

    def _tell_of_assumptions(self, profile: Profile, choice: Choice, *, is_first_option: bool) -> None:
        reasons = {
            "torch": "the newest that fits",
            "cuda": self._why_this_cuda(choice),
            "python": "which this torch supports" if is_first_option else "for which the packages have wheels",
        }
        for key, reason in reasons.items():
            if not getattr(self.wanted, key):
                self.found.notes.append(f"assumed: {key} {getattr(profile, key)}, {reason}")

    def _why_this_cuda(self, choice: Choice) -> str:
        build = choice.plan.build
        if not build.known:
            return "as the nearest release in the catalog has"
        if build.on_pypi:
            return "as PyPI's wheel has"
        of_release = [other for other in self.catalog.builds_for(self.found.platform) if other.torch == build.torch]
        pypis = next((other for other in of_release if other.on_pypi), None)
        lacking = [gpu for gpu in current_gpus_of(build) if pypis and gpu not in current_gpus_of(pypis)]
        if pypis and lacking and not self.wanted.gpus:
            return (
                f"since PyPI's wheel, for CUDA {pypis.cuda}, cannot run on {', '.join(lacking)}; "
                "--gpu or --cuda chooses another"
            )
        return "the newest that fits"

    def _no_such_build(self, source: Path) -> InputError:
        """The error that lists every demand on the build, each with its source."""
        demands = []
        for key in _KEYS:
            if value := getattr(self.wanted, key):
                origin = self.found.stated[key].where if value == self.found.value(key) else "a flag"
                demands.append(f"{key} {value} ({origin})")
        demands += [f"Python {limit}" for limit in self.found.python_limits if limit]
        demands += [f"{limit.name}{limit.specifier} ({limit.place})" for limit in self.wanted.packages]
        return InputError(
            f"no torch build has all of: {'; '.join([*demands, *self.wanted.gpus])}",
            "correct the file, or override it with --torch, --cuda or --python; `envbuild list` shows the builds",
            display_path(source),
        )


def _known_pythons(choice: Choice) -> tuple[str, ...]:
    return choice.plan.build.pythons or (choice.plan.python,)
