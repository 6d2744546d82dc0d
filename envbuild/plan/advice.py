"""`check`: every finding about a profile, each error with a change that cures it."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from envbuild.catalog import Catalog
from envbuild.common.errors import InputError
from envbuild.common.masking import mask
from envbuild.common.progress import Progress
from envbuild.plan.alternatives import describe_move, nearest_working_plan, no_alternative_fix
from envbuild.plan.compatibility import judge, target_verdicts
from envbuild.plan.contents import content_findings
from envbuild.plan.model import Finding, Level, Plan, TargetVerdict
from envbuild.profile.model import Profile

# The warnings about what the catalog does not list. A lock has the answers.
OPEN_QUESTIONS = ("unknown-build", "unknown-python", "base-unconfirmed")


@dataclass(frozen=True)
class Assessment:
    """The result of `check`: the plan, what is wrong with it, and a verdict for each target GPU."""

    plan: Plan
    findings: tuple[Finding, ...]
    targets: tuple[TargetVerdict, ...]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == Level.ERROR]


def assess(profile: Profile, catalog: Catalog, settled: Collection[str] = ()) -> Assessment:
    """What the profile resolves to, and whether it runs on its targets.

    `settled` has the codes of findings to leave out, because a lock has answered them.
    """
    plan, findings = judge(profile, catalog)
    findings = [finding for finding in findings if finding.code not in settled]
    contents = list(content_findings(plan, catalog))
    if any(not finding.fix for finding in findings):
        better = nearest_working_plan(plan, catalog)
        fix = describe_move(profile, better) if better else no_alternative_fix(plan)
        findings = [replace(finding, fix=finding.fix or _worded(finding, fix)) for finding in findings]
        if better:  # pins are advised on with that build, so that the fixes do not contradict each other
            contents = [replace(item, fix=fix) if item.code == "package-mismatch" else item for item in contents]
    masked = tuple(replace(finding, message=mask(finding.message)) for finding in (*findings, *contents))
    return Assessment(plan, masked, tuple(target_verdicts(plan, catalog)))


def _worded(finding: Finding, move: str) -> str:
    """The move to another build, as this finding's fix. A warning may need none."""
    if finding.code in OPEN_QUESTIONS:
        return f"if it is not there, {move}"
    if finding.code == "old-gpus-only":
        return f"{move}. If older GPUs are what you have, name them under `targets`"
    return move


def accepted_plan(assessment: Assessment, progress: Progress) -> Plan:
    """Raise the assessment's errors as one. If there are none, show its warnings and return its plan."""
    if errors := assessment.errors:
        message = "\n".join(f"{error.place}: {error.message}" for error in errors)
        raise InputError(message, "; ".join(dict.fromkeys(error.fix for error in errors)))
    for finding in assessment.findings:
        progress.warn(finding.message, finding.fix)
    return assessment.plan
