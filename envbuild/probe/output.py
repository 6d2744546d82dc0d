"""A report as a table, or as JUnit XML."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from .outcomes import Json
from .packages.findings import few

_WITH_NO_REMARK = {
    "passed": "every check held, those on the GPU included",
    "static-only": "every check that needs no GPU held; the GPU checks did not run",
    "failed": "a check failed",
}
_WITH_REMARKS = {
    "passed": "no check failed, and kernels ran on a GPU",
    "static-only": "no check failed, but the GPU checks did not run",
    "failed": "a check failed",
}
_CONTROL_CHARACTER = re.compile("[\0-\x1f\x7f-\x9f]")


def meaning(report: Json) -> str:
    """What the verdict says of this report. It claims that every check held only if that is so."""
    warned = [check["name"] for check in report["checks"] if check["status"] == "warn"]
    left_out = [f"gpu{card['index']}" for card in report.get("gpus", ()) if not card["validated"]]
    remarks = []
    if warned:
        remarks.append(f"{len(warned)} warning{'s' if len(warned) > 1 else ''} ({few(warned)})")
    if left_out and report["verdict"] == "passed":
        remarks.append(f"not validated on {few(left_out)}")
    if not remarks:
        return _WITH_NO_REMARK[report["verdict"]]
    return "; ".join([_WITH_REMARKS[report["verdict"]], *remarks])


def table(report: Json) -> str:
    width = max(len(check["name"]) for check in report["checks"])
    rows = [f"  {check['status']:4}  {check['name']:{width}}  {check['detail']}" for check in report["checks"]]
    return "\n".join(map(_printable, [*rows, f"{report['verdict']}: {meaning(report)}"]))


def _printable(line: str) -> str:
    """A detail may quote a file's name, which must not steer the terminal."""
    return _CONTROL_CHARACTER.sub(lambda found: f"\\x{ord(found.group()):02x}", line)


def junit(reports: list[Json]) -> str:
    root = ElementTree.Element("testsuites")
    for report in reports:
        statuses = [check["status"] for check in report["checks"]]
        counts = {"tests": len(statuses), "failures": statuses.count("fail"), "skipped": statuses.count("skip")}
        attributes = {key: str(count) for key, count in counts.items()}
        suite = ElementTree.SubElement(root, "testsuite", attributes, name=report["name"])
        for check in report["checks"]:
            detail = re.sub("[\0-\x08\x0b-\x1f]", "", check["detail"])  # XML cannot hold these
            case = ElementTree.SubElement(suite, "testcase", classname=report["name"], name=check["name"])
            if check["status"] in ("fail", "skip"):
                ElementTree.SubElement(case, "failure" if check["status"] == "fail" else "skipped", message=detail)
            ElementTree.SubElement(case, "system-out").text = f"{check['status']}: {detail}"
    return ElementTree.tostring(root, encoding="unicode") + "\n"
