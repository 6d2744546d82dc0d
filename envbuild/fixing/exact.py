"""Gives a report's findings exact fixes, for which an index must be asked. All of them can be locked together."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from envbuild.common.errors import EnvbuildError, HostError, explained
from envbuild.fixing.edits import covers, edited, merged, moves_the_build, users_choice
from envbuild.fixing.failed_steps import completed
from envbuild.fixing.trials import Trials
from envbuild.lock.model import Lock
from envbuild.probe.fixes import Edit, Finding, Fix, advice
from envbuild.profile.model import Profile
from envbuild.recipe.locked import LockedProfile
from envbuild.session.context import Context
from envbuild.validation.report import Report

# The fixes for these causes choose a release for the image's torch and CUDA.
_FOR_THIS_BUILD = ("torch", "cuda", "nvidia")
_MOST_TROUBLES = 4  # each may have cost a wait


def with_exact_fixes(context: Context, profile: Profile, report: Report, *, original: Profile | None = None) -> Report:
    """`original` is the profile as the user wrote it, if `build --fix` has edited it since."""
    findings = [finding for check in report.checks for finding in check.findings if finding.cause or finding.fix.edits]
    if not findings:
        return report
    context.progress.step("looking for fixes that can be locked")
    failures = [finding for check in report.failed_checks for finding in check.findings]
    # A warning's fix must give way to a failure's. A limit on a dependency can give way to the others.
    findings.sort(key=lambda finding: (finding not in failures, _cause(finding, "kind") == "dependency"))
    chooser = _Chooser(context, context.locked(profile), original or profile)
    try:
        chooser.choose(findings)
    except Exception as error:  # the verdict stands without an index, or with a damaged wheel on it
        chooser.troubles.append(explained(error))
    for trouble in chooser.troubles[-1:]:
        context.progress.warn(f"some fixes below are general ones, and were not tried: {trouble.message}", trouble.fix)
    exact = [
        check.with_findings(map(chooser.exact, check.findings)) if check.findings else check for check in report.checks
    ]
    return replace(report, checks=tuple(exact))


class _Chooser:
    """Chooses one fix for each finding. Each is tried together with all that were chosen before it."""

    def __init__(self, context: Context, locked: LockedProfile, original: Profile) -> None:
        # These are slow to import, and a green build needs neither.
        from envbuild.resolve.advice.options import Options
        from envbuild.resolve.advice.remedies import Remedies

        self.original = original
        self.trials = Trials(context, locked.profile, locked.lock)
        sources = self.trials.context.sources(locked.profile)
        self.options = Options(locked.plan, locked.lock, context.catalog, sources, self._lock_with)
        self.remedies = Remedies(self.options)
        self.troubles: list[EnvbuildError] = []
        self.chosen: list[tuple[Finding, Fix]] = []

    def choose(self, findings: list[Finding]) -> None:
        """The fixes that leave the user's versions alone come first, since `build --fix` applies only those."""
        with self._unless_out_of_reach():
            self._add_modules_at_once(findings)
        overruling: list[tuple[Finding, Fix]] = []
        for finding in findings:
            with self._unless_out_of_reach():
                for fix in self._candidates(finding):
                    if users_choice(fix, self.original):
                        overruling.append((finding, fix))
                    elif self._take(finding, fix):
                        break
        for finding, fix in overruling:
            with self._unless_out_of_reach():
                if not self._fix_of(finding):
                    self._take(finding, self._shared_fix(finding) or fix)
        for finding in findings:
            with self._unless_out_of_reach():
                if finding.fix.edits and not self._fix_of(finding):
                    self.chosen.append((finding, self._why_not(finding.fix)))

    @contextmanager
    def _unless_out_of_reach(self) -> Iterator[None]:
        """One git server or registry that does not answer costs only its own fix. After several, the search ends."""
        try:
            yield
        except HostError as error:
            self.troubles.append(error)
            if len(self.troubles) > _MOST_TROUBLES:
                raise

    def exact(self, finding: Finding) -> Finding:
        """The finding with its fix. Of several limits on one package, each finding names the tightest."""
        fix = self._fix_of(finding) or finding.fix
        edits = tuple(next((one for one in self._edits() if covers(one, edit)), edit) for edit in fix.edits)
        if edits != fix.edits:
            fix = next((other for _, other in self.chosen if other.edits == edits), Fix(edits))
        return replace(finding, fix=fix)

    def _add_modules_at_once(self, findings: list[Finding]) -> None:
        """A repository may lack dozens of packages. As a rule they fit together, and then one trial does for all."""
        absent = [finding for finding in findings if _cause(finding, "kind") == "module"]
        pairs = [(finding, fix) for finding in absent for fix in self.remedies.fixes_for(finding)]
        if pairs and self.options.fits(Fix(tuple(edit for _, fix in pairs for edit in fix.edits))):
            self.chosen += pairs

    def _candidates(self, finding: Finding) -> Iterable[Fix]:
        if self._fix_of(finding):
            return ()
        shared = self._shared_fix(finding)
        return [shared] if shared else self.remedies.fixes_for(finding)

    def _take(self, finding: Finding, fix: Fix) -> bool:
        """Choose the fix, if it goes with the others."""
        if fix.edits:
            if self._changes_nothing(fix) or self._is_for_another_build(finding, fix):
                return False
            edits = self._edits(fix)
            result = self.trials.result(edits)
            if isinstance(result, EnvbuildError):  # a new package may need something in order to be built
                more = [edit for edit in completed(edits, result, self.trials) if edit not in edits]
                fix = replace(fix, edits=(*fix.edits, *more))
            if not self.options.fits(fix):
                return False
        self.chosen.append((finding, fix))
        return True

    def _changes_nothing(self, fix: Fix) -> bool:
        return edited(self.trials.profile, fix.edits) == self.trials.profile

    def _is_for_another_build(self, finding: Finding, fix: Fix) -> bool:
        """Whether this fix moves torch and another chooses a release for the present one, or the other way round."""
        if moves_the_build(fix):
            return any(_suits_this_build(*pair) for pair in self.chosen)
        return _suits_this_build(finding, fix) and any(moves_the_build(other) for _, other in self.chosen)

    def _shared_fix(self, finding: Finding) -> Fix | None:
        """The fix that already gives the finding's package another release. What is wrong with this one is moot."""
        name = _cause(finding, "package")
        if not name or _cause(finding, "kind") not in (*_FOR_THIS_BUILD, "dependency"):
            return None
        for other, fix in self.chosen:
            if _cause(other, "package") == name and _cause(other, "kind") in _FOR_THIS_BUILD and fix.edits:
                return fix
        return None

    def _why_not(self, fix: Fix) -> Fix:
        """Words in place of an edit that cannot be followed."""
        result = self.trials.result(self._edits(fix))
        reason = "another package would have to be compiled, or go back years"
        if self._changes_nothing(fix):
            reason = "the profile has that already"
        elif isinstance(result, EnvbuildError):
            reason = " ".join(result.message.split())[:400]
        wanted = ", ".join(edit.value if edit.action == "add" else f"{edit.key} {edit.value}" for edit in fix.edits)
        return advice(f"none was found. It calls for {wanted}, but {reason}")

    def _fix_of(self, finding: Finding) -> Fix | None:
        return next((fix for other, fix in self.chosen if other == finding), None)

    def _edits(self, *more: Fix) -> tuple[Edit, ...]:
        fixes = [*(fix for _, fix in self.chosen), *more]
        return merged(edit for fix in fixes for edit in fix.edits)

    def _lock_with(self, fix: Fix) -> Lock | None:
        result = self.trials.result(self._edits(fix))
        return None if isinstance(result, EnvbuildError) else result


def _cause(finding: Finding, fact: str) -> str:
    return str((finding.cause or {}).get(fact, ""))


def _suits_this_build(finding: Finding, fix: Fix) -> bool:
    return _cause(finding, "kind") in _FOR_THIS_BUILD and bool(fix.edits) and not moves_the_build(fix)
