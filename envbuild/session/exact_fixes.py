"""Puts exact fixes, for which an index must be asked, in place of a report's general ones."""

from dataclasses import replace

from envbuild.common.errors import EnvbuildError
from envbuild.profile.model import Profile
from envbuild.resolve.advice.remedies import Remedies
from envbuild.session.context import Context
from envbuild.validation.report import Report


def with_exact_fixes(context: Context, profile: Profile, report: Report) -> Report:
    causes = report.facts.get("causes", [])
    if not causes:
        return report
    context.progress.step("looking for releases that fit")
    locked = context.locked(profile)
    remedies = Remedies(locked.plan, locked.lock, context.catalog, context.sources(profile))
    details = {check.name: check.detail for check in report.checks}
    try:
        for cause, fix in remedies.fixes_for(causes):
            details[cause["check"]] = details[cause["check"]].replace(cause["fix"], fix, 1)
    except EnvbuildError as error:  # the verdict stands without an index
        context.progress.warn(f"some fixes below are only general ones: {error.message}", error.fix)
    changed = {cause["check"] for cause in causes}
    checks = [replace(check, detail=details[check.name]) if check.name in changed else check for check in report.checks]
    return replace(report, checks=tuple(checks))
