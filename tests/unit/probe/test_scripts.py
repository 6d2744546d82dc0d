import pytest

from envbuild.probe.checks.environment import check_script
from envbuild.probe.checks.steps import CheckStep
from envbuild.probe.runner.supervisor import Supervisor
from envbuild.probe.runner.worker import run_check


@pytest.fixture
def status_of(write, monkeypatch):
    def status_of(source, visible=""):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return run_check(lambda: check_script(None, str(write("check.py", source))), on_gpu=False)["status"]

    return status_of


@pytest.mark.parametrize(
    "source",
    [
        "import gpustat_that_is_missing",
        "if torch.cuda.is_available() pass",
        "print('using cuda: False'); assert 0.3 > 0.9",
        "import ctypes; ctypes.CDLL('libcudart.so.99')",
        "print('RuntimeError: No CUDA GPUs are available'); raise SystemExit(1)",
        "try: raise RuntimeError('No CUDA GPUs are available')\nexcept RuntimeError: 1 / 0",
    ],
)
def test_a_failure_that_only_mentions_a_gpu_fails(status_of, source):
    assert status_of(source) == "fail"


@pytest.mark.parametrize("source", ["raise SystemExit(77)", "raise RuntimeError('Found no NVIDIA driver on your')"])
def test_status_77_or_torchs_own_error_skips(status_of, source):
    assert status_of(source) == "skip"


def test_torchs_error_fails_where_a_card_was_shown(status_of):
    assert status_of("raise RuntimeError('No CUDA GPUs are available')", visible="0") == "fail"


def test_pythonoptimize_does_not_turn_off_a_scripts_assertions(write, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    step = CheckStep("check", "environment.check_script", (str(write("check.py", "assert 0.3 > 0.9")),))
    ((_, result),) = Supervisor({}, timeout=60).results([step], visible="")
    assert result["detail"].endswith("AssertionError")
