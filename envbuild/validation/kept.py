"""The reports that this host keeps for each image ID."""

import os
from dataclasses import replace
from pathlib import Path

from envbuild.common import documents
from envbuild.common.files import display_path, read_document, renaming_onto, sha256_of_text
from envbuild.store.workspace import store_folder
from envbuild.validation.failures import with_retests
from envbuild.validation.report import Report, parse_report


def keep_report(report: Report, cache_dir: Path) -> Report:
    """Keep the report of a run that has just ended. Return it as it was kept."""
    report = replace(report.masked(), run_id=os.urandom(8).hex())
    report = with_retests(report, kept_reports(report.image_id, cache_dir))
    if report.has_failed or report.retests:  # no later report may replace these
        name = f"{report.verdict}-{report.identity}"
    else:
        name = f"{report.verdict}-{sha256_of_text(report.hardware)[:12]}-{os.getuid()}"
    folder = store_folder(cache_dir, "reports", _hex(report.image_id))
    with renaming_onto(folder / f"{name}.json") as scratch:
        scratch.write_bytes(documents.dump(report).encode())
        scratch.chmod(0o644)
    return report


def kept_reports(image_id: str, cache_dir: Path) -> list[Report]:
    paths = sorted((cache_dir / "reports" / _hex(image_id)).glob("*.json"))
    return [parse_report(read_document(path), display_path(path)) for path in paths]


def _hex(image_id: str) -> str:
    return image_id.rpartition(":")[2]
