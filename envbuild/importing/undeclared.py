"""Adds the packages that the code imports and nothing declares, and lists the scripts that then have all they need."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from envbuild.catalog import Catalog
from envbuild.common.errors import InputError
from envbuild.common.files import relative
from envbuild.common.yamltext import Node
from envbuild.importing.asking import Contents
from envbuild.importing.entry_scripts import Start, find_starts
from envbuild.importing.found import Found, Offer
from envbuild.importing.packages import SortedEntries, add_requirement, is_compiled_against_torch, known_name
from envbuild.importing.readme.snippets import text_of
from envbuild.importing.supply import Supply, is_named_after
from envbuild.profile.own_code import MainModule
from envbuild.project.code.reach import Use
from envbuild.project.code.standard_library import pythons_with
from envbuild.project.requirements.model import Requirement, admits_python
from envbuild.project.requirements.parsing import parse_requirement

# It puts a question to the user, and returns the answer.
Ask = Callable[[str], str]

# Each is gigabytes, or wants another CUDA than torch's. That is too much for a side script.
_OTHER_FRAMEWORKS = re.compile(r"(tensorflow|tf-keras|keras|jax|jaxlib|flax|mxnet|chainer|vllm|sglang)(-.*)?")
_PYTHONS = [f"3.{minor}" for minor in range(7, 16)]
_MOST_NAMES_IN_A_NOTE = 30


@dataclass
class Runnable:
    """The profile's `scripts`, and the PYTHONPATH that they need."""

    scripts: list[Path | MainModule] = field(default_factory=list)
    python_path: str = ""


def add_undeclared(
    entries: SortedEntries, found: Found, catalog: Catalog, contents: Contents | None, ask: Ask | None
) -> Runnable:
    if not found.code:
        return Runnable()
    starts = find_starts(found.code, entries, found, catalog)
    adder = _Adder(entries, found, catalog, Supply(entries, found, catalog, contents), ask)
    first_script = next((start for start in starts if start.script), None)
    whole = [start for start in starts if adder.complete(start, is_main=start is first_script or not start.script)]
    adder.tell_of_optional(starts)
    adder.tell_of_obstacles()
    folders = dict.fromkeys(folder for start in whole if start.script for folder in start.reach.python_path)
    runnable = Runnable([start.script for start in whole if start.script])
    runnable.python_path = ":".join(relative(folder, found.code.folder) for folder in folders)
    if folders:
        found.notes.append(f"assumed: PYTHONPATH={runnable.python_path}, since a script imports from there")
    return runnable


class _Adder:
    def __init__(self, entries: SortedEntries, found: Found, catalog: Catalog, supply: Supply, ask: Ask | None) -> None:
        self.entries = entries
        self.found = found
        self.catalog = catalog
        self.supply = supply
        self.ask = ask
        self.hindered: dict[str, list[Start]] = {}  # by the obstacle
        self.answers: dict[str, Offer | None] = {}

    def complete(self, start: Start, *, is_main: bool) -> bool:
        """Add what it lacks, and return whether it can run. A side script gets nothing unless it then can."""
        additions: dict[Offer, Use] = {}
        unknown: dict[str, Use] = {}
        for use in self._lacking(start):
            offer = self._offer_for(use) or self._answer_for(use)
            if offer:
                additions.setdefault(offer, use)
            elif not use.instead_of:
                unknown.setdefault(use.top, use)
        obstacles = [
            f"{use.place} imports {top}, and no package is known to have it. Name the one with `packages: [NAME]`"
            for top, use in unknown.items()
        ]
        obstacles += [
            f"{use.place} imports {use.top}, which is large or must be built. To have it, add {_line(offer)}"
            for offer, use in additions.items()
            if not is_main and _is_costly(offer.requirement) and use.top not in self.answers
        ]
        if is_main or not obstacles:
            obstacles += self._limit_python(start.reach.standard)
            for offer, use in additions.items():
                self._add(offer, use)
        obstacles += start.reach.obstacles
        for obstacle in dict.fromkeys(obstacles):
            self.hindered.setdefault(obstacle, []).append(start)
        return not obstacles

    def tell_of_obstacles(self) -> None:
        for obstacle, starts in self.hindered.items():
            outcome = "cannot run, and `scripts` leaves it out" if starts[-1].script else "cannot run"
            self.found.notes.append(f"warning: {_some(start.label for start in starts)} {outcome}: {obstacle}")

    def _lacking(self, start: Start) -> list[Use]:
        """What stands in for another module is needed only if that one is not there."""
        uses = [use for use in start.reach.needed if not (use.instead_of and self.supply.has(use.instead_of))]
        return [use for use in uses if not self.supply.has(use.module)]

    def _offer_for(self, use: Use) -> Offer | None:
        """The README's word on a package comes before the catalog's."""
        provider = self.catalog.provider_of(use.module)
        for offer in self.found.offers:
            name, folder = known_name(offer.requirement), offer.requirement.local_path
            is_built_here = folder is not None and re.search(rf"""["']{use.top}["'.]""", text_of(folder / "setup.py"))
            is_its_package = name in provider.packages if provider else is_named_after(name, use.module, strictly=False)
            if is_built_here or is_its_package:
                return offer
        return _offer(provider.entry, use) if provider else None

    def _answer_for(self, use: Use) -> Offer | None:
        if self.ask and use.top not in self.answers and not use.instead_of:
            question = f"{use.place} imports {use.top}. Which package has it? A name or a git URL, or Enter for none"
            while use.top not in self.answers:
                answer = self.ask(question).strip()
                try:
                    self.answers[use.top] = _offer(answer, use) if answer else None
                except InputError as error:
                    question = f"{error.message}. Which package has {use.top}?"
        return self.answers.get(use.top)

    def _add(self, offer: Offer, use: Use) -> None:
        name = known_name(offer.requirement)
        if name not in self.supply.names:
            self.supply.names.add(name)
            provider = self.catalog.provider_of(use.module)
            self.found.notes.append(
                f"added {name}, since {use.place} imports {provider.module if provider else use.top}"
            )
            self.found.find_links += offer.pages
            add_requirement(offer.requirement, self.entries, self.found)

    def _limit_python(self, uses: list[Use]) -> list[str]:
        """Keep to the Pythons that have these standard modules. Return the obstacles, where something forbids that."""
        obstacles = []
        for use in uses:
            limit = pythons_with(use.module)
            if not limit or limit in self.found.python_limits:
                continue
            pythons = [self.found.value("python")] if self.found.value("python") else _PYTHONS
            if any(all(admits_python(one, python) for one in (limit, *self.found.python_limits)) for python in pythons):
                self.found.python_limits.append(limit)
                self.found.notes.append(f"assumed: Python {limit}, since {use.place} imports {use.top}")
            else:
                obstacles.append(f"{use.place} imports {use.top}, which only Python {limit} has")
        return obstacles

    def tell_of_optional(self, starts: list[Start]) -> None:
        uses = [use for start in starts for use in start.reach.optional if not self.supply.lists(use.module)]
        providers = {use.top: self.catalog.provider_of(use.module) for use in uses}
        names = [provider.package if provider else f"the module {top}" for top, provider in providers.items()]
        if names:
            self.found.notes.append(
                f"not added, since the code can start without them (add any under `packages`): {_some(names)}"
            )


def _offer(line: str, use: Use) -> Offer:
    requirement = parse_requirement(Node(line, Path.cwd() / "answer", 0))
    return Offer(replace(requirement, place=use.place), (), is_taken=False)


def _is_costly(requirement: Requirement) -> bool:
    is_a_clone = requirement.location.startswith("git+")
    return is_a_clone or is_compiled_against_torch(requirement) or bool(_OTHER_FRAMEWORKS.fullmatch(requirement.name))


def _line(offer: Offer) -> str:
    key = "extensions" if is_compiled_against_torch(offer.requirement) else "packages"
    return f"`{key}: [{offer.requirement.text(Path.cwd())}]`"


def _some(names: Iterable[str]) -> str:
    unique = sorted(set(names))
    more = len(unique) - _MOST_NAMES_IN_A_NOTE
    return ", ".join(unique[:_MOST_NAMES_IN_A_NOTE]) + (f" and {more} more" if more > 0 else "")
