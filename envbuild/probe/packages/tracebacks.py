"""Reads the exceptions out of what a Python program printed."""

from __future__ import annotations

import re

from ..outcomes import Json

_START = "Traceback (most recent call last):"
_RANK = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)  # torch.distributed puts this before each line
_FRAME = re.compile(r'^\s+File "(.+)", line \d+', re.MULTILINE)
_RAISED = re.compile(r"^([A-Za-z_][\w.]*)(?::[ ]?|$)", re.MULTILINE)
_LEADS_TO_THE_NEXT = re.compile(r"\n+(During handling of the above exception|The above exception was the direct).*\s*$")
_MODULE = re.compile(r"No module named '([\w.]+)'|cannot import name '\w+' from '([\w.]+)'")
# A launcher's own traceback follows that of its worker, and says only that the worker failed.
_OF_A_LAUNCHER = ("ChildFailedError", "CalledProcessError")
_LONGEST_MESSAGE = 4000


def errors_in(output: str) -> list[Json]:
    """The last exception and those that led to it, the last one first, as import_one.py describes them."""
    chains: list[list[Json]] = []
    goes_on = False
    for block in _RANK.sub("", output).split(_START)[1:]:
        error = _error_of(_LEADS_TO_THE_NEXT.sub("", block))
        if error and goes_on and chains:
            chains[-1].insert(0, error)
        elif error:
            chains.append([error])
        goes_on = bool(_LEADS_TO_THE_NEXT.search(block))
    telling = [chain for chain in chains if chain[0]["type"] not in _OF_A_LAUNCHER] or chains
    return telling[-1] if telling else []


def _error_of(block: str) -> Json | None:
    raised = _RAISED.search(block)
    if not raised:
        return None
    message = block[raised.end() :].strip()[:_LONGEST_MESSAGE]
    module = _MODULE.match(message)
    return {
        "type": raised.group(1).rpartition(".")[2],
        "message": message,
        "module": (module.group(1) or module.group(2)) if module else None,
        "files": _FRAME.findall(block[: raised.start()]),
    }
