from xml.etree import ElementTree

import pytest

from envbuild.probe.outcomes import exit_status
from envbuild.probe.output import junit


@pytest.mark.parametrize(
    ("verdict", "gpu_wanted", "status"),
    [("passed", True, 0), ("failed", False, 1), ("static-only", True, 3), ("static-only", False, 0)],
)
def test_the_exit_status(verdict, gpu_wanted, status):
    assert exit_status(verdict, gpu_wanted) == status


def test_junit_counts_the_checks_and_stays_valid_with_control_characters():
    checks = [{"name": status, "status": status, "detail": "\x1b[31m<"} for status in ("pass", "fail", "skip", "warn")]
    (suite,) = ElementTree.fromstring(junit([{"name": "p", "checks": checks}]))
    assert suite.attrib == {"tests": "4", "failures": "1", "skipped": "1", "name": "p"}
