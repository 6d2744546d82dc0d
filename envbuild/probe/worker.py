"""The process that runs checks. It may crash or hang; the supervisor outlives it."""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
from functools import partial
from typing import Callable

from .outcomes import Context, Failure, HostFault, Json, Outcome, host_remedy


def run_check(check: Callable[[], str], on_gpu: bool) -> Json:
    """Run one check, and return its result. On a GPU, a failure that names a host's trouble is the host's fault."""
    try:
        return {"status": "pass", "detail": check(), "host_fault": False}
    except Outcome as raised:
        outcome = raised
    except Exception as error:
        outcome = Failure(f"{type(error).__name__}: {error}")
    detail = " ".join(str(outcome).split())[:1500]
    remedy = host_remedy(detail)
    if on_gpu and isinstance(outcome, Failure) and remedy:
        outcome, detail = HostFault(), f"{remedy} ({detail})"
    return {"status": outcome.status, "detail": detail, "host_fault": isinstance(outcome, HostFault)}


def _call(step: Json, context: Context) -> str:
    module, function = step["function"].split(".")
    check = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    if not step["takes_device"]:
        return str(check(context, *step["arguments"]))
    importlib.import_module(f"{__package__}.card_checks").count_as_cuda_does()  # this may be a new worker
    device = importlib.import_module("torch").device("cuda", 0)
    return str(check(device, *step["arguments"]))


def serve(order_path: str, results_fd: int) -> None:
    """Run the steps that the supervisor wrote to a file, and write one line of JSON for each. It never returns."""
    faulthandler.enable()
    os.set_inheritable(results_fd, False)
    with open(order_path) as stream:
        order = json.load(stream)
    context = Context(order["expected"], order["facts"], order["card"])
    with os.fdopen(results_fd, "w") as results:
        for step in order["steps"]:
            result = run_check(partial(_call, step, context), on_gpu=bool(context.card))
            results.write(json.dumps(dict(result, facts=context.facts, card=context.card)) + "\n")
            results.flush()
            if context.card and (result["status"] == "fail" or result["host_fault"]):
                break  # a CUDA error stays with its process
    os._exit(0)  # a library that hangs in its teardown says nothing about the checks
