import json

import pytest
from click.testing import CliRunner

from envbuild import EnvbuildError, HostError, InputError
from envbuild.cli import cli
from envbuild.cli.results import Output, show_results
from envbuild.operations.outcome import Outcome
from envbuild.validation.report import probe_failure
from tests.rig.nvidia import gpu_report


def run(*arguments):
    return CliRunner().invoke(cli, arguments, catch_exceptions=False, standalone_mode=False).output


@pytest.mark.parametrize("arguments", [["cache", "--cache-dir=/x", "dir"], ["cache", "dir", "--cache-dir=/x"]])
def test_a_sites_flag_may_stand_before_or_after_a_subcommand(arguments):
    assert run(*arguments) == "/x\n"


@pytest.mark.parametrize("flags", [["--candidate"], ["--no-gpu", "--gpus=1"]])
def test_flags_that_cannot_work_together_are_refused(profile_with, flags):
    with pytest.raises(InputError):
        run("build", str(profile_with().path), *flags)


@pytest.mark.parametrize(("error", "verdict"), [(EnvbuildError("x"), "failed"), (HostError("x"), None)])
def test_an_image_that_was_never_judged_has_a_verdict_only_if_a_step_failed(error, verdict, capsys):
    show_results([Outcome("p", error=error)], Output(gpu_wanted=False, as_json=True))
    assert json.loads(capsys.readouterr().out)[0]["verdict"] == verdict


def test_a_failure_outranks_a_hosts_limit_in_the_exit_status(capsys):
    results = [Outcome("a", None, {}, HostError("x")), Outcome("b", probe_failure("b", "x"), {}, None)]
    assert show_results(results, Output(gpu_wanted=True, as_json=True)) == 1
    assert [entry["name"] for entry in json.loads(capsys.readouterr().out)] == ["a", "b"]


def test_a_refused_push_fails_although_the_image_passed():
    result = Outcome("p", gpu_report("sha256:1"), {}, EnvbuildError("refused"))
    assert show_results([result], Output(gpu_wanted=True, as_json=False)) == 1
