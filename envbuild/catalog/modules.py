"""Well-known packages. A name that is not in the tables is never guessed, since anyone may own it on PyPI."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Provider:
    """The package to install for a module. `others` have the same module, so one of them does as well.

    `versions` limits it to the releases that have the module. `repository` is where its makers publish it, if PyPI's
    package of that name is not theirs.
    """

    module: str
    package: str
    versions: str = ""
    others: tuple[str, ...] = ()
    repository: str = ""

    @property
    def packages(self) -> tuple[str, ...]:
        return (self.package, *self.others)

    @property
    def entry(self) -> str:
        """As it is written under `packages`."""
        return f"{self.package} @ git+{self.repository}" if self.repository else self.package + self.versions


@dataclass(frozen=True)
class Native:
    """A package that needs a system library: conda-forge's build of it, and what apt has to compile and run it.

    If `wheels_suffice`, a release that has a wheel needs neither.
    """

    conda: str
    apt: tuple[str, ...]
    wheels_suffice: bool


def find_provider(module: str, providers: Mapping[str, Provider]) -> Provider | None:
    """The row of this module, or else of the nearest one above it. A namespace such as `google` has none."""
    while module and module not in providers:
        module = module.rpartition(".")[0]
    return providers.get(module)
