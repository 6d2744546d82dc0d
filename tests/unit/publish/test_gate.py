from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from envbuild.publish.gate import Policy, decide
from envbuild.validation.failures import with_retests
from envbuild.validation.report import Card, Check, Report
from tests.unit.fuzzing import quick

DATES = ["1970-01-01T00:00:00Z", "2026-01-01T00:00:00Z", "2026-01-01T00:00:01Z", "2099-01-01T00:00:00Z", "", "soon"]


def report(card="", failing="", host="node1", created=DATES[1], checks=("torch", "gpu0:matmul", "nccl")):
    """Of a run on one card, or on none. `failing` names the check that fails."""
    ran = [name for name in checks if card or name == "torch"]
    cards = (Card(0, card, "8.0", "GPU-0", "0", validated=not failing.startswith("gpu0")),) if card else ()
    return Report(
        name="p",
        verdict="failed" if failing in ran else "passed" if card else "static-only",
        checks=tuple(Check(name, "fail" if name == failing else "pass", "") for name in ran),
        gpus=cards,
        host=host,
        created=created,
    )


cards, hosts, dates = st.sampled_from(["A100", "V100"]), st.sampled_from(["node1", "node2"]), st.sampled_from(DATES)
passes = st.builds(report, card=cards, host=hosts, created=dates)
static = st.builds(report, host=hosts, created=dates)
failures = st.builds(report, failing=st.just("torch"), host=hosts, created=dates) | st.builds(
    report, card=cards, failing=st.sampled_from(["torch", "gpu0:matmul", "nccl"]), host=hosts, created=dates
)
mixes = st.lists(passes | static | failures, max_size=6)
policies = st.builds(Policy, st.booleans(), st.booleans(), st.booleans())


@quick
@given(mixes, failures, policies, st.randoms())
def test_no_order_date_or_mix_lets_a_failure_be_forgotten(others, failure, policy, random):
    reports = [*others, failure]
    random.shuffle(reports)
    decision = decide(reports, policy)
    assert decision.verdict == "failed"
    assert decision.refusal


@quick
@given(st.lists(static | failures, max_size=6), st.booleans())
def test_an_image_with_no_pass_takes_no_moving_tag_unless_that_is_allowed(reports, candidate):
    assert decide(reports, Policy(moves_tags=True, candidate=candidate)).refusal


@quick
@given(mixes, policies, st.randoms(), dates)
def test_neither_order_nor_dates_change_a_decision(reports, policy, random, date):
    others = [replace(report, created=random.choice([date, report.created])) for report in reports]
    random.shuffle(others)
    one, other = decide(reports, policy), decide(others, policy)
    assert (one.verdict, bool(one.refusal)) == (other.verdict, bool(other.refusal))


@quick
@given(passes, st.lists(passes | static, max_size=5), policies)
def test_a_pass_with_no_failure_is_let_through(passed, others, policy):
    assert not decide([*others, passed], policy).refusal


@quick
@given(st.lists(passes | static | failures, max_size=8), failures)
def test_the_last_run_of_any_history_is_not_forgotten_if_it_failed(runs, failure):
    history = []
    for number, run in enumerate([*runs, failure]):
        history.append(with_retests(replace(run, run_id=str(number)), history))
    assert decide(history, Policy(allow_unverified=True)).verdict == "failed"


def verdict_after(failure, rerun):
    return decide([failure, with_retests(rerun, [failure])], Policy()).verdict


def test_a_run_that_repeats_the_failed_check_on_the_same_kind_of_card_answers_it():
    assert verdict_after(report("A100", "gpu0:matmul"), report("A100", host="node2")) == "passed"


def test_a_pass_on_another_kind_of_card_does_not():
    assert verdict_after(report("A100", "gpu0:matmul"), report("V100")) == "failed"


def test_a_pass_that_skips_the_failed_check_does_not():
    assert verdict_after(report("A100", "nccl"), report("A100", checks=("torch", "gpu0:matmul"))) == "failed"


def test_nccl_that_only_warns_does_not_answer_a_wrong_sum():
    rerun = report("A100")
    rerun = replace(rerun, checks=(*rerun.checks[:2], Check("nccl", "warn", "no answer")))
    assert verdict_after(report("A100", "nccl"), rerun) == "failed"


def test_a_failure_with_no_card_is_answered_only_on_its_own_host():
    assert verdict_after(report(failing="torch"), report("A100", host="node2")) == "failed"
    assert verdict_after(report(failing="torch"), report("A100")) == "passed"


def test_a_claim_to_have_retested_is_checked():
    failure = report("A100", "gpu0:matmul")
    assert decide([failure, replace(report("V100"), retests=(failure.identity,))], Policy()).verdict == "failed"


def test_a_candidate_with_no_pass_may_take_its_immutable_tag():
    assert not decide([report()], Policy(moves_tags=False, candidate=True)).refusal


def test_an_image_with_no_report_passes_only_as_a_candidate_that_moves_no_tag():
    assert not decide([], Policy(moves_tags=False, candidate=True)).refusal
    assert decide([], Policy(moves_tags=True, allow_unverified=True, candidate=True)).refusal
    assert decide([], Policy(moves_tags=False, allow_unverified=True)).refusal
