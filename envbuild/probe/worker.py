"""The process that runs checks. It may crash or hang; the supervisor outlives it."""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import re
from typing import Callable

from .outcomes import Context, Failure, HostFault, Json, Outcome

_HOST_FAULTS = re.compile(
    "out of memory|_ALLOC_FAILED|busy or unavailable|ECC error|driver on your system is too old"
    "|driver version is insufficient|unsupported toolchain|system not yet initialized|No space left on device"
)


def run_check(check: Callable[[], str], on_gpu: bool) -> Json:
    try:
        return {"status": "pass", "detail": check(), "host_fault": False}
    except Outcome as raised:
        outcome = raised
    except Exception as error:
        outcome = Failure(f"{type(error).__name__}: {error}")
    detail = " ".join(str(outcome).split())[:1500]
    if on_gpu and isinstance(outcome, Failure) and _HOST_FAULTS.search(detail):
        outcome, detail = HostFault(), f"the card is busy, full or at fault: {detail}"
    return {"status": outcome.status, "detail": detail, "host_fault": isinstance(outcome, HostFault)}


def _call(step: Json, context: Context) -> str:
    module, function = step["function"].split(".")
    check = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    subject = importlib.import_module("torch").device("cuda", 0) if step["takes_device"] else context
    return str(check(subject, *step["arguments"]))


def serve(order_path: str, results_fd: int) -> None:
    faulthandler.enable()
    os.set_inheritable(results_fd, False)
    with open(order_path) as stream:
        order = json.load(stream)
    context = Context(order["expected"], order["facts"], order["card"])
    with os.fdopen(results_fd, "w") as results:
        for step in order["steps"]:
            result = run_check(lambda: _call(step, context), bool(context.card))  # noqa: B023
            results.write(json.dumps(dict(result, facts=context.facts, card=context.card)) + "\n")
            results.flush()
            if context.card and (result["status"] == "fail" or result["host_fault"]):
                break  # a CUDA error stays with its process
    os._exit(0)  # a library that hangs in its teardown says nothing about the checks
