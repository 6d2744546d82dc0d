"""A report as a table, or as JUnit XML."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from .outcomes import Json

MEANINGS = {
    "passed": "every check held, those on the GPU included",
    "static-only": "every check that needs no GPU held; the GPU checks did not run",
    "failed": "a check failed",
}


def table(report: Json) -> str:
    width = max(len(check["name"]) for check in report["checks"])
    rows = [f"  {check['status']:4}  {check['name']:{width}}  {check['detail']}" for check in report["checks"]]
    return "\n".join([*rows, f"{report['verdict']}: {MEANINGS[report['verdict']]}"])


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
