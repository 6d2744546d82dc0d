"""The result of one validation, and the reports that are kept for each image ID."""

import socket
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from envbuild import documents
from envbuild.files import sha256_of_text, shown, write_text


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["pass", "fail", "warn", "skip"]
    detail: str


@dataclass(frozen=True)
class Card:
    """`index` is torch's number for the card, and `host_device` the host's."""

    index: int
    name: str
    capability: str
    uuid: str
    pci_bus: str
    validated: bool
    memory: int = 0
    multiprocessors: int = 0
    host_device: str = ""


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


@dataclass(frozen=True, kw_only=True)
class Report:
    name: str
    image: str = ""
    image_id: str = ""
    verdict: Literal["passed", "static-only", "failed"]
    checks: tuple[Check, ...]
    gpus: tuple[Card, ...] = ()
    facts: dict[str, Any] = field(default_factory=dict)
    host: str = field(default_factory=socket.gethostname)
    partition: str = ""
    created: str = field(default_factory=now)
    build_seconds: float | None = None
    format: int = field(default=1)

    def __post_init__(self) -> None:
        failed = any(check.status == "fail" for check in self.checks)
        if failed != (self.verdict == "failed") or (
            self.verdict == "passed" and not any(c.validated for c in self.gpus)
        ):
            raise ValueError(f"the verdict {self.verdict} does not follow from the checks")

    @property
    def hardware(self) -> str:
        """The kinds of card that this report speaks for. A later report on the same ones replaces it."""
        tried = {check.name.partition(":")[0] for check in self.checks if check.status == "fail"}
        return ", ".join(sorted({card.name for card in self.gpus if card.validated or f"gpu{card.index}" in tried}))

    def with_gpu_skipped(self, reason: str) -> "Report":
        checks = tuple(Check("gpu", "skip", reason) if check.name == "gpu" else check for check in self.checks)
        return replace(self, checks=checks)


def probe_failure(name: str, detail: str) -> Report:
    return Report(name=name, verdict="failed", checks=(Check("probe", "fail", detail),))


def parse_report(text: str | bytes, origin: str) -> Report:
    return documents.load(Report, text, origin, "validate the image again")


def standing(reports: Iterable[Report]) -> list[Report]:
    """The newest report for each kind of hardware, oldest first.

    Every validation repeats the checks that need no GPU, so any later report replaces one that used no card.
    """
    newest: dict[str, Report] = {}
    for report in sorted(reports, key=lambda report: (report.created, report.verdict == "failed")):
        newest.pop("", None)
        newest.pop(report.hardware, None)
        newest[report.hardware] = report
    return list(newest.values())


def overall_verdict(reports: Iterable[Report]) -> str | None:
    verdicts = {report.verdict for report in standing(reports)}
    return next((verdict for verdict in ("failed", "passed", "static-only") if verdict in verdicts), None)


def _folder(cache_dir: Path, image_id: str) -> Path:
    return cache_dir / "reports" / image_id.rpartition(":")[2]


def keep_report(report: Report, cache_dir: Path) -> None:
    name = sha256_of_text(report.hardware)[:12] if report.hardware else "no-gpu"
    write_text(_folder(cache_dir, report.image_id) / f"{name}.json", documents.dump(report))


def kept_reports(image_id: str, cache_dir: Path) -> list[Report]:
    return standing(
        parse_report(path.read_bytes(), shown(path)) for path in _folder(cache_dir, image_id).glob("*.json")
    )
