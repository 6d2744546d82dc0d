from dataclasses import asdict
from xml.etree import ElementTree

import pytest

from envbuild.probe.fixes import Finding, add, advice, detail_of
from envbuild.probe.outcomes import exit_status
from envbuild.probe.output import junit, table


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


def report(verdict, *statuses, cards=()):
    checks = [{"name": f"c{index}", "status": status, "detail": "a\x1b[2Jb"} for index, status in enumerate(statuses)]
    gpus = [{"index": index, "validated": validated} for index, validated in enumerate(cards)]
    return {"verdict": verdict, "checks": checks, "gpus": gpus}


@pytest.mark.parametrize(
    ("given", "end"),
    [
        (report("passed", "pass", "skip", cards=[True]), "every check held, those on the GPU included"),
        (report("passed", "warn", "warn", cards=[True]), "kernels ran on a GPU; 2 warnings (c0, c1)"),
        (report("passed", "skip", cards=[False, True]), "kernels ran on a GPU; not validated on gpu0"),
        (report("static-only", "warn"), "no check failed, but the GPU checks did not run; 1 warning (c0)"),
    ],
)
def test_the_last_line_claims_no_more_than_held(given, end):
    assert table(given).endswith(end)


def test_the_table_spells_out_control_characters():
    assert table(report("failed", "fail")).startswith("  fail  c0\n        a\\x1b[2Jb\n")


def check(name, status, *findings, detail="fine"):
    if findings:
        return {"name": name, "status": status, "detail": detail_of(findings), "findings": list(map(asdict, findings))}
    return {"name": name, "status": status, "detail": detail}


def lines(*checks, width=0, verbose=False):
    return table({"verdict": "failed", "checks": checks}, width, verbose=verbose).splitlines()[:-1]


MIXED = [
    check("python", "pass"),
    check("torchaudio", "skip", detail="not installed"),
    check("gpu", "skip", detail="not asked for"),
    check("files", "warn", Finding("two write one file", advice("keep one"))),
    check("import:a", "fail", Finding("it fails", add("apt", "git"), accept="a")),
    check("torch", "pass"),
]


def test_failures_come_first_with_their_fixes_and_passes_are_one_line():
    assert lines(*MIXED) == [
        "  fail  import:a",
        "        it fails",
        "        fix: add `apt: [git]`",
        "        To accept it as it is, add `skip_imports: [a]`",
        "  warn  files",
        "        two write one file",
        "        fix: keep one",
        "  skip  gpu  not asked for",
        "  skip  1 check with nothing to look at",
        "  pass  2 checks (-v lists them)",
    ]


def test_verbose_lists_every_check():
    assert lines(*MIXED, verbose=True)[-4:] == [
        "  skip  torchaudio  not installed",
        "  skip  gpu         not asked for",
        "  pass  python      fine",
        "  pass  torch       fine",
    ]


def test_a_fix_is_said_once():
    fixes = {"a": add("apt", "libgl1"), "b": add("apt", "libgl1"), "c": add("apt", "libgl1", "git")}
    shown = lines(*(check(name, "fail", Finding("it fails", fix)) for name, fix in fixes.items()))
    assert [line.strip() for line in shown if "fix:" in line] == [
        "fix: add `apt: [libgl1]`",
        "fix: as for a",
        "fix: add `apt: [git]`, beside the fix for a",
    ]


def test_lines_are_wrapped_but_what_is_pasted_stays_whole():
    fix = add("packages", "first-package", "second-package", "third-package")
    shown = lines(check("a", "fail", Finding("many words " * 20, fix)), width=50)
    pasted = [line.strip() for line in shown if len(line) > 50]
    assert pasted == ["`packages: [first-package, second-package, third-package]`"]


def test_the_fix_of_an_earlier_probe_gets_its_own_line_too():
    detail = "it fails. Fix: add `apt: [git]`. To accept it as it is, add `skip_imports: [a]`"
    assert lines(check("import:a", "fail", detail=detail)) == lines(*MIXED)[:4]
