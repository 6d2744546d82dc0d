"""Which modules the packages that have been found so far give."""

import re
from collections.abc import Callable
from functools import cached_property

from packaging.utils import canonicalize_name

from envbuild.catalog import Catalog, comes_with_torch
from envbuild.common.errors import HostError
from envbuild.importing.asking import Contents
from envbuild.importing.found import Found
from envbuild.importing.packages import SortedEntries, known_name
from envbuild.plan.model import ALWAYS_INSTALLED
from envbuild.profile.conda import conda_name
from envbuild.project.code.standard_library import is_standard


class Supply:
    """It asks the index only when the names do not tell."""

    def __init__(self, entries: SortedEntries, found: Found, catalog: Catalog, contents: Contents | None) -> None:
        self.catalog = catalog
        self.contents = contents
        self.found = found
        own = found.project.packages if found.project else ()
        self.requirements = [*entries.packages, *entries.extensions, *found.declared, *own]
        self.names = {*map(known_name, self.requirements), *map(canonicalize_name, map(conda_name, found.conda))}
        self.names |= {"torch", *ALWAYS_INSTALLED}

    def lists(self, module: str) -> bool:
        """Whether a package that is listed has this module."""
        if is_standard(module) or comes_with_torch(module.partition(".")[0]):
            return True
        provider = self.catalog.provider_of(module)
        if provider and not self.names.isdisjoint(provider.packages):
            return True
        if provider and provider.module.startswith("torch."):  # torch has the module, but not what it needs
            return False
        return any(is_named_after(name, module, strictly=provider is not None) for name in self.names)

    def has(self, module: str) -> bool:
        """Whether it is listed, or comes with something that is."""
        if self.lists(module):
            return True
        if provider := self.catalog.provider_of(module):
            return not provider.versions and not self._brought.isdisjoint(provider.packages)
        is_brought = any(is_named_after(name, module, strictly=False) for name in self._brought)
        return is_brought or module.partition(".")[0] in self._modules_of_unknown_packages

    @cached_property
    def _brought(self) -> set[str]:
        return self._asked(lambda contents: contents.brought_by(self.requirements))

    @cached_property
    def _modules_of_unknown_packages(self) -> set[str]:
        known = {package for provider in self.catalog.providers.values() for package in provider.packages}
        unknown = [entry for entry in self.requirements if entry.name not in known]
        return self._asked(lambda contents: contents.modules_of(unknown))

    def _asked(self, question: Callable[[Contents], set[str]]) -> set[str]:
        try:
            return question(self.contents) if self.contents else set()
        except HostError as error:
            self.contents = None
            self.found.notes.append(f"not checked: what the listed packages bring along: {error.message}")
            return set()


def is_named_after(package: str, module: str, *, strictly: bool) -> bool:
    """`taming-transformers` has `taming`. But for a well-known module, `torch-ema` must not count as `torch`."""
    top = canonicalize_name(module.partition(".")[0])
    if package in (top, canonicalize_name(".".join(module.split(".")[:2]))):
        return True
    if strictly:
        return re.fullmatch(rf"{re.escape(top)}-(gpu|cpu|nightly|cu(da)?\d+x?|binary|full|lite)", package) is not None
    core = re.sub(r"^(py(thon|torch)?-?)|-(py(thon|torch)?|torch|official)$", "", package)
    return top.replace("-", "") == core.replace("-", "") or package.startswith(f"{top}-")
