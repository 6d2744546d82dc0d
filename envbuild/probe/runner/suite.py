"""One validation: which groups of checks run, on which cards, and the report that they add up to."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from concurrent.futures import Future, ThreadPoolExecutor

from ..architectures import kernels_for
from ..checks import steps
from ..checks.every_package import PackageChecks
from ..checks.own_code import OwnCodeChecks
from ..checks.steps import CheckStep
from ..outcomes import CheckContext, Json, verdict_of
from ..packages.survey import Survey
from .earlier import RESULTS, Earlier, can_be_reused
from .supervisor import Supervisor

REPORT_FORMAT = 1
_ALL_CARDS_HIDDEN = ""  # as a value of CUDA_VISIBLE_DEVICES


def run_suite(expected: Json, gpu: bool, quick: bool, timeout: float, offer: Json | None = None) -> Json:
    """Run the checks, and return the report. `expected` says what the image should hold, and may be empty.

    `offer` has the results of an earlier run that still hold.
    """
    supervisor, earlier = Supervisor(expected, timeout), Earlier(offer, timeout)
    if "parent" in expected:
        supervisor.facts["parent"] = expected["parent"]
    reuses_the_packages = "packages" in earlier.offered and not gpu
    survey = None if quick or reuses_the_packages else _start_survey(supervisor)
    if "static" in earlier.offered:
        _reuse_static_checks(supervisor, earlier.offered["static"])
    else:
        _static_checks(supervisor, quick=quick)
    if can_be_reused(supervisor.checks):
        earlier.left["static"] = {"checks": list(supervisor.checks), "facts": dict(supervisor.facts)}
    cards: list[Json] = []
    if not gpu:
        detail = "not asked for, so no kernel, convolution or training step ran on a GPU"
        supervisor.record(steps.DRIVER.name, "skip", detail)
    elif not supervisor.facts.get("cuda"):
        supervisor.record(steps.DRIVER.name, "skip", "there is no working CUDA build of torch to run them with")
    else:
        supervisor.run([steps.DRIVER], visible=None)
        cards = supervisor.facts.pop("cards", [])
    if cards:
        supervisor.run([steps.DRIVER_LINK], visible=None)
    for card in cards:
        card["validated"] = _card_checks(supervisor, card, quick=quick)
    validated = [card for card in cards if card["validated"]]
    if validated:
        together = {"count": len(validated), "mig": _has_mig(validated)}
        supervisor.run(_chosen(steps.ACROSS_CARDS, quick=quick), _visible(validated), together)
    if supervisor.facts.get("cuda") and not quick:
        _package_checks(supervisor, validated, earlier, survey)
    if "torch" in supervisor.facts and not quick:
        _own_code(supervisor, validated)
    if earlier.is_wanted:
        supervisor.facts[RESULTS] = earlier.left
    # A job needs every card that it was given.
    kernels_ran = bool(validated) and (not quick or len(validated) == len(cards))
    return {
        "format": REPORT_FORMAT,
        "name": expected.get("name", ""),
        "verdict": verdict_of([check["status"] for check in supervisor.checks], kernels_ran=kernels_ran),
        "checks": supervisor.checks,
        "gpus": cards,
        "facts": supervisor.facts,
        "host": socket.gethostname(),
        "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }


def _start_survey(supervisor: Supervisor) -> Future[Survey]:
    """This process only waits for its workers, so it reads the packages' files meanwhile."""
    pool = ThreadPoolExecutor(1)
    survey = pool.submit(Survey, CheckContext(supervisor.expected, supervisor.facts))
    pool.shutdown(wait=False)
    return survey


def _static_checks(supervisor: Supervisor, *, quick: bool) -> None:
    """Run the checks that need no GPU. Every card is hidden, so that one which torch refuses cannot fail them."""
    chosen = _chosen(steps.static_steps(supervisor.expected), quick=quick)
    apart = [step for step in chosen if step.runs_apart]
    with contextlib.ExitStack() as beside:
        for step, _ in supervisor.results([step for step in chosen if step not in apart], _ALL_CARDS_HIDDEN):
            if step == steps.TORCH and "torch" not in supervisor.facts:
                break
            if step == steps.TORCH:
                for other in apart:
                    beside.enter_context(supervisor.meanwhile(other, _ALL_CARDS_HIDDEN))
    if "torch" not in supervisor.facts:
        supervisor.run(_chosen(steps.WITHOUT_TORCH, quick=quick), _ALL_CARDS_HIDDEN)
    names = [step.name for step in chosen]
    supervisor.checks.sort(key=lambda check: names.index(check["name"]))


def _reuse_static_checks(supervisor: Supervisor, static: Json) -> None:
    supervisor.facts.update(static["facts"])
    again = {step.name: step for step in steps.static_steps(supervisor.expected) if step.reads_own_files}
    for check in static["checks"]:
        if check["name"] in again:
            supervisor.run([again[check["name"]]], _ALL_CARDS_HIDDEN)
        else:
            supervisor.checks.append(dict(check, reused=True))


def _chosen(offered: list[CheckStep], *, quick: bool) -> list[CheckStep]:
    return [step for step in offered if step.is_quick or not quick]


def _has_mig(cards: list[Json]) -> bool:
    """Whether any card is a MIG instance: its name says so, or it shares its PCI bus with another."""
    buses = [card["pci_bus"] for card in cards if card.get("pci_bus")]
    return any(" MIG " in card["name"] for card in cards) or len(set(buses)) < len(buses)


def _visible(cards: list[Json]) -> str:
    """These cards, in the terms of the CUDA_VISIBLE_DEVICES that the probe was started with."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not chosen:
        return ",".join(str(card["index"]) for card in cards)
    names = chosen.split(",")
    return ",".join(names[card["index"]].strip() for card in cards)


def _card_checks(supervisor: Supervisor, card: Json, *, quick: bool) -> bool:
    """Run one card's checks, and return whether they validate the image on it."""
    prefix, architectures = f"gpu{card['index']}", supervisor.facts.get("architectures")
    if architectures and not kernels_for(architectures, card["capability"], supervisor.facts["cuda"]):
        targeted = any(target["capability"] == card["capability"] for target in supervisor.expected.get("targets", []))
        detail = (
            f"{card['name']} has capability {card['capability']}, and the kernels are for {' '.join(architectures)}"
        )
        advice = "it is a target" if targeted else "it is not a target, so validate on another card"
        supervisor.record(f"{prefix}:device", "fail" if targeted else "skip", f"{detail}; {advice}")
        return False
    on_card = [step._replace(name=f"{prefix}:{step.name}") for step in _chosen(steps.ON_EACH_CARD, quick=quick)]
    healthy = True
    for step, result in supervisor.results(on_card, _visible([card]), card):
        if result["host_fault"] and not step.host_remedy:
            return False
        if result["status"] == "fail":
            healthy = False
            if step.is_basic:
                break
    return healthy


def _package_checks(supervisor: Supervisor, cards: list[Json], earlier: Earlier, survey: Future[Survey] | None) -> None:
    """These run in this process, which loads nothing of the packages. An error here must not lose the report."""
    if survey is None or ("packages" in earlier.offered and not cards):
        supervisor.checks += [dict(check, reused=True) for check in earlier.offered["packages"]]
        earlier.left.update(packages=earlier.offered["packages"], imports=earlier.offered["imports"])
        return
    context, first = CheckContext(supervisor.expected, supervisor.facts), len(supervisor.checks)
    seen = [card.get("uuid") for card in cards]
    imports = earlier.offered.get("imports", {})
    offered = imports if imports.get("cards") == seen else {}
    try:
        packages = PackageChecks(
            survey.result(),
            _visible(cards),
            supervisor.timeout,
            supervisor.record,
            offered if earlier.is_wanted else None,
        )
        packages.run()
    except Exception as error:
        status = "fail" if context.built_by_envbuild else "warn"
        supervisor.record("imports", status, f"the packages could not be judged: {type(error).__name__}: {error}")
        return
    if not earlier.is_wanted:
        return
    checks = supervisor.checks[first:]
    for check in checks:
        if check["name"] in packages.reused:
            check["reused"] = True
    earlier.left["imports"] = dict(packages.importer.results(), cards=seen)
    if can_be_reused(checks) and not cards:
        earlier.left["packages"] = checks


def _own_code(supervisor: Supervisor, cards: list[Json]) -> None:
    """Run the user's own code, on those cards that every extension has kernels for."""
    extensions = supervisor.facts.get("extensions", {}).values()
    cards = [card for card in cards if all(kernels_for(kernels, card["capability"]) for kernels in extensions)]
    context = CheckContext(supervisor.expected, supervisor.facts)
    try:
        OwnCodeChecks(context, _visible(cards), supervisor.timeout, supervisor.record).run()
    except Exception as error:
        supervisor.record("own-code", "fail", f"your code could not be judged: {type(error).__name__}: {error}")
