"""Which failures still count, among all the reports of one image.

Dates decide nothing, since clocks are wrong and reports arrive in any order. A failure counts until a run that knew
of it has repeated the failed checks, where they failed, and seen them hold.
"""

from collections.abc import Iterable
from dataclasses import replace

from envbuild.validation.report import Report

_HELD = ("pass", "warn")


def open_failures(reports: Iterable[Report]) -> list[Report]:
    reports = list(reports)
    failures = {report.identity: report for report in reports if report.verdict == "failed"}
    for report in reports:
        for identity in report.retests:
            if identity in failures and _repeats(report, failures[identity]):
                del failures[identity]
    return list(failures.values())


def with_retests(report: Report, earlier: Iterable[Report]) -> Report:
    """A run that has just ended, marked with those of the earlier failures that it has answered."""
    answered = {failure.identity for failure in earlier if failure.verdict == "failed" and _repeats(report, failure)}
    return replace(report, retests=tuple(sorted({*report.retests, *answered})))


def _repeats(report: Report, failure: Report) -> bool:
    """Whether each failed check has held in this report, on the same kind of card or else at the same place."""
    if report.verdict == "failed":
        return False
    held = _checks_by_card(report, _HELD)
    for card, name in _checks_by_card(failure, ("fail",)):
        if (card, name) not in held and name != "probe":  # that one holds if there is a report at all
            return False
        if not card and not _ran_alike(report, failure):
            return False
    return True


def _checks_by_card(report: Report, statuses: tuple[str, ...]) -> set[tuple[str, str]]:
    """The checks with one of these statuses, each as its card's name, or "", and its own name."""
    names = {f"gpu{card.index}": card.name for card in report.gpus}
    found = set()
    for check in report.checks:
        prefix, _, rest = check.name.partition(":")
        if check.status in statuses:
            found.add((names[prefix], rest) if prefix in names else ("", check.name))
    return found


def _ran_alike(report: Report, failure: Report) -> bool:
    """For a check that is not one card's: with the same kinds of card, or, if it used none, on the same host."""
    if kinds := {card.name for card in failure.gpus if card.validated}:
        return kinds <= {card.name for card in report.gpus if card.validated}
    if failure.partition:
        return report.partition == failure.partition
    return report.host == failure.host


def current_reports(reports: Iterable[Report]) -> list[Report]:
    """The open failures, and the newest other report for each kind of hardware, oldest first."""
    reports = list(reports)
    newest: dict[str, Report] = {}
    for report in sorted(reports, key=lambda report: report.created):
        if report.verdict != "failed":
            newest.pop("", None)  # every run repeats the checks that need no GPU
            key = report.hardware if report.verdict == "passed" else ""
            newest[key] = report
    return sorted([*newest.values(), *open_failures(reports)], key=lambda report: report.created)


def overall_verdict(reports: Iterable[Report]) -> str | None:
    verdicts = {report.verdict for report in current_reports(reports)}
    return next((verdict for verdict in ("failed", "passed", "static-only") if verdict in verdicts), None)


def describe(failures: Iterable[Report]) -> str:
    """The rest of a sentence that starts with the image's name."""
    parts = []
    for failure in failures:
        checks = ", ".join([check.name for check in failure.checks if check.status == "fail"][:3])
        where = failure.hardware or f"{failure.partition or failure.host}, with no GPU"
        parts.append(f"{where} ({checks})")
    return "failed validation: it failed on " + "; ".join(dict.fromkeys(parts))
