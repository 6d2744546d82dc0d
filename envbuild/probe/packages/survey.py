"""What the packages' files say. It needs no check's result, so it can be read while other checks run."""

from __future__ import annotations

from ..outcomes import CheckContext
from .audit import Audit
from .installed import Distribution, canonical, distributions
from .modules import top_level_modules
from .overlaps import find_overlaps


class Survey:
    def __init__(self, context: CheckContext) -> None:
        self.context = context
        self.installed = distributions()
        self.modules = {name: top_level_modules(package) for name, package in self.installed.items()}
        self.overlaps = find_overlaps(self.installed.values())
        twins = context.expected.get("stand_ins", {})
        self.skips = [twins.get(canonical(name), name) for name in context.expected.get("skip_imports", [])]
        self.audit = Audit(context, self.installed)
        for package in self.installed.values():
            if not self.is_skipped(package):
                self.audit.unloadable(package)  # the audit keeps the answer

    def is_skipped(self, package: Distribution) -> bool:
        """Whether `skip_imports` names the package, or all of its modules."""
        modules = self.modules[package.name]
        return package.name in map(canonical, self.skips) or bool(modules and set(modules) <= set(self.skips))
