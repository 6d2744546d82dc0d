"""The result of one validation."""

import json
import socket
import time
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from envbuild.common import documents
from envbuild.common.files import sha256_of_text
from envbuild.common.masking import mask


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
    # Tells apart two runs with the same result.
    run_id: str = field(default="", metadata=documents.OPTIONAL)
    # The `identity` of each failed report that this run knew of, and whose failed checks it ran again.
    retests: tuple[str, ...] = field(default=(), metadata=documents.OPTIONAL)

    def __post_init__(self) -> None:
        failed = any(check.status == "fail" for check in self.checks)
        if failed != (self.verdict == "failed") or (
            self.verdict == "passed" and not any(c.validated for c in self.gpus)
        ):
            raise ValueError(f"the verdict {self.verdict} does not follow from the checks")

    @property
    def hardware(self) -> str:
        """The kinds of card that this report speaks for."""
        tried = {check.name.partition(":")[0] for check in self.checks if check.status == "fail"}
        return ", ".join(sorted({card.name for card in self.gpus if card.validated or f"gpu{card.index}" in tried}))

    @property
    def identity(self) -> str:
        """The same for every copy of this report, under whatever name the image had."""
        checks = [(check.name, check.status, check.detail) for check in self.checks]
        cards = [(card.name, card.uuid) for card in self.gpus]
        return sha256_of_text(json.dumps([self.run_id, self.created, self.host, self.partition, checks, cards]))[:24]

    def masked(self) -> "Report":
        """Checks quote the output of other programs, which may hold a secret."""
        return replace(self, checks=tuple(replace(check, detail=mask(check.detail)) for check in self.checks))

    def with_gpu_skipped(self, reason: str) -> "Report":
        checks = tuple(Check("gpu", "skip", reason) if check.name == "gpu" else check for check in self.checks)
        return replace(self, checks=checks)


def probe_failure(name: str, detail: str) -> Report:
    return Report(name=name, verdict="failed", checks=(Check("probe", "fail", detail),))


def parse_report(text: str | bytes, origin: str) -> Report:
    return documents.load(Report, text, origin, "validate the image again")
