"""Puts exact fixes, for which an index must be asked, in place of a report's general ones."""

from dataclasses import replace

from envbuild.common.errors import EnvbuildError
from envbuild.probe.fixes import advice
from envbuild.profile.model import Profile
from envbuild.resolve.advice.remedies import Remedies
from envbuild.session.context import Context
from envbuild.validation.report import Report


def with_exact_fixes(context: Context, profile: Profile, report: Report) -> Report:
    findings = [finding for check in report.checks for finding in check.findings if finding.cause]
    causes = [{**finding.cause, "fix": str(finding.fix), "of": finding} for finding in findings if finding.cause]
    causes = [cause for cause in causes if cause.get("package") and cause["kind"] != "nvidia"]
    if not causes:
        return report
    context.progress.step("looking for releases that fit")
    locked = context.locked(profile)
    remedies = Remedies(locked.plan, locked.lock, context.catalog, context.sources(profile))
    exact = {}
    try:
        for cause, fix in remedies.fixes_for(causes):
            exact[id(cause["of"])] = replace(cause["of"], fix=advice(fix))
    except EnvbuildError as error:  # the verdict stands without an index
        context.progress.warn(f"some fixes below are only general ones: {error.message}", error.fix)
    checks = [
        check.with_findings(exact.get(id(one), one) for one in check.findings) if check.findings else check
        for check in report.checks
    ]
    return replace(report, checks=tuple(checks))
