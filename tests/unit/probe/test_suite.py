import ast
import sys

import pytest

from envbuild.common.shipped import PROBE
from envbuild.probe import suite
from envbuild.probe.supervisor import Supervisor
from envbuild.probe.worker import run_check


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("CUDA error: out of memory", "skip"),
        ("all CUDA-capable devices are busy or unavailable", "skip"),
        ("no kernel image is available", "fail"),
    ],
)
def test_only_the_cards_own_troubles_are_excused(text, status):
    def check():
        raise RuntimeError(text)

    assert run_check(check, on_gpu=True)["status"] == status


@pytest.mark.parametrize(
    ("trouble", "quick", "verdict", "validated"),
    [
        ({}, False, "passed", [True, True]),
        ({"gpu1:compile": "warn"}, False, "passed", [True, True]),
        ({"gpu1:compile": "fail"}, False, "failed", [True, False]),
        ({"gpu0:training": "skip"}, False, "passed", [False, True]),
        ({"gpu0:device": "skip"}, True, "static-only", [False, True]),
        ({"gpu0:device": "skip", "gpu1:convolution": "skip"}, False, "static-only", [False, False]),
        ({"gpu1:convolution": "fail"}, False, "failed", [True, False]),
        ({"nccl": "fail"}, False, "failed", [True, True]),
    ],
)
def test_the_verdict_follows_from_each_card(monkeypatch, trouble, quick, verdict, validated):
    shown = {}

    def worker(self, steps, visible, card):
        cards = [{"index": index, "name": "A100", "capability": "8.0"} for index in range(2)]
        self.facts.update(torch="2.4.1", cuda="12.1", cards=cards)
        for step in steps:
            module, function = step.function.split(".")
            assert f"def {function}(" in (PROBE / f"{module}.py").read_text()
            shown[step.name] = visible
            status = trouble.get(step.name, "pass")
            yield {"status": status, "detail": "", "host_fault": status == "skip"}

    monkeypatch.setattr(Supervisor, "_worker", worker)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    report = suite.run_suite({}, gpu=True, quick=quick, timeout=1)
    assert (report["verdict"], [card["validated"] for card in report["gpus"]]) == (verdict, validated)
    assert (shown["cudnn"], shown["gpu0:device"], shown["gpu1:device"]) == ("", "3", "1")


def test_the_probe_needs_only_the_standard_library_and_torch():
    for path in PROBE.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 7))))
        modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        assert {module.partition(".")[0] for module in modules} <= {*sys.stdlib_module_names, "torch"}
