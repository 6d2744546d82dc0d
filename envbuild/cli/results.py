"""What `build` and `validate` print: one result for each image, and one status for them all."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envbuild.cli.console import coloured, show_error, show_json, show_table
from envbuild.common.errors import EnvbuildError, worst_status
from envbuild.common.files import write_text
from envbuild.probe.outcomes import exit_status

if TYPE_CHECKING:
    from envbuild.validation.report import Report


@dataclass
class Result:
    name: str
    report: "Report | None" = None
    error: EnvbuildError | None = None
    published: dict[str, Any] = field(default_factory=dict)

    def attempt(self, work: Callable[["Result"], None], named: bool) -> "Result":
        try:
            work(self)
        except Exception as error:
            self.error = show_error(error, self.name if named else "")
        return self

    def status(self, gpu_wanted: bool) -> int:
        return worst_status(
            [self.error.status if self.error else 0, exit_status(self.report.verdict, gpu_wanted) if self.report else 0]
        )

    def as_json(self) -> dict[str, Any]:
        """With no report, the verdict is `failed` if a step failed, and null if the image was never judged."""
        step_failed = self.error is not None and self.error.status == 1
        checks = (
            [{"name": "build", "status": "fail" if step_failed else "skip", "detail": self.error.message}]
            if self.error
            else []
        )
        blank = {
            "name": self.name,
            "image": None,
            "image_id": None,
            "verdict": "failed" if step_failed else None,
            "checks": checks,
        }
        error = (
            {"error": {"status": self.error.status, "message": self.error.message, "fix": self.error.fix}}
            if self.error
            else {}
        )
        return {
            **(asdict(self.report) if self.report else blank),
            **({"published": self.published} if self.published else {}),
            **error,
        }


def show_report(report: "Report") -> None:
    from envbuild.probe.output import MEANINGS

    identity = f": {report.image} ({report.image_id[7:19]})" if report.image_id else ""
    click.echo(f"{report.name}{identity}" + (f" on {report.partition}" if report.partition else ""))
    show_table([(check.status, check.name, check.detail) for check in report.checks], "  ")
    for card in report.gpus:
        click.echo(
            f"  gpu{card.index} is {card.name}, {card.uuid}"
            + (f", the host's {card.host_device}" if card.host_device else "")
        )
    click.echo(f"{coloured(report.verdict)}: {MEANINGS[report.verdict]}")


def finish(results: Sequence[Result], gpu_wanted: bool, as_json: bool, junit: Path | None, summary: bool = True) -> int:
    if junit:
        from envbuild.probe import output

        write_text(junit, output.junit([{**result.as_json(), "name": result.name} for result in results]))
    if as_json and results:
        show_json([result.as_json() for result in results])
    for result in [] if as_json else results:
        if result.report:
            show_report(result.report)
        if result.published:
            click.echo(
                f"published: {result.published['reference']}  {' '.join(result.published.get('tags', ()))}".rstrip()
            )
    if summary and len(results) > 1 and not as_json:
        click.echo()
        show_table([("profile", "verdict", "image"), *map(_summary_row, results)])
    if gpu_wanted and any(result.report and result.report.verdict == "static-only" for result in results):
        click.echo(
            "No kernel ran on a GPU (the reason is on the skipped gpu line). Validate on a GPU host, or pass --no-gpu.",
            err=True,
        )
    return worst_status(result.status(gpu_wanted) for result in results)


def _summary_row(result: Result) -> tuple[str, str, str]:
    if result.error or not result.report:
        return result.name, "error", result.error.message.splitlines()[0].rstrip(":") if result.error else ""
    return result.name, result.report.verdict, result.report.image
