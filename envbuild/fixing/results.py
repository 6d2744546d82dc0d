"""What came of building one image, and whether that is better than before."""

import re
from dataclasses import dataclass

from envbuild.common.errors import EnvbuildError
from envbuild.lock.model import Lock
from envbuild.probe.fixes import Fix
from envbuild.profile.model import Profile
from envbuild.validation.report import Report, Status


@dataclass(frozen=True)
class Result:
    """An `error` is that of the lock if there is no `lock`, and else that of the build. `fix` answers the error."""

    profile: Profile
    lock: Lock | None = None
    report: Report | None = None
    error: EnvbuildError | None = None
    fix: Fix | None = None

    @property
    def is_green(self) -> bool:
        return not self.error and not (self.report and self.report.has_failed)

    @property
    def fixes(self) -> list[Fix]:
        """Those with edits, for what has failed. A warning is no reason to change a profile."""
        found = (
            [finding.fix for check in self.report.failed_checks for finding in check.findings] if self.report else []
        )
        return [fix for fix in dict.fromkeys([self.fix, *found]) if fix and fix.edits]

    def is_worse_than(self, other: "Result") -> bool:
        """Whether it got less far, or a check fails that held."""
        if self._stage != other._stage or not (self.report and other.report):
            return self._stage < other._stage
        held = {check.name for check in other.report.checks if check.status in (Status.PASS, Status.WARN)}
        return any(check.name in held for check in self.report.failed_checks)

    def is_better_than(self, other: "Result") -> bool:
        """Whether it got further, or a problem is gone. Another may have come to light behind that one."""
        if self.is_worse_than(other):
            return False
        return self._stage > other._stage or bool(other._problems - self._problems and not self._overshoots(other))

    def _overshoots(self, other: "Result") -> bool:
        """Whether every problem that is gone has only made way for another with the very package that was moved."""
        before, now = other._versions, self._versions
        moved = {name for name in before if now.get(name) != before[name]}
        blamed = {
            check.name
            for check in (self.report.failed_checks if self.report else ())
            for finding in check.findings
            if (finding.cause or {}).get("dependency") in moved
        }
        return all(name in blamed for name, _ in other._problems - self._problems)

    @property
    def _stage(self) -> int:
        """How many of locking, building and validation went well."""
        if self.error:
            return 1 if self.lock else 0
        return 3 if self.is_green else 2

    @property
    def _versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.lock.packages} if self.lock else {}

    @property
    def _problems(self) -> set[tuple[str, str]]:
        """Each by its check and its words. Versions, line numbers and scratch paths change while a problem stays."""
        if not self.report:
            return {("step", str(self.fix))} if self.fix else set()
        return {
            (check.name, re.sub(r"/tmp/\S+|0x\w+|\d[\d.]*", "", problem))
            for check in self.report.failed_checks
            for problem in [finding.problem for finding in check.findings] or [check.detail]
        }
