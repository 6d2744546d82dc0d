"""Imports one module, and writes what happened to a file as JSON. It runs as a script, in a process of its own.

It imports next to nothing beforehand, so that the module meets the same Python as under `python -c`.
"""

from __future__ import annotations

import os
import sys

_CARDS = "CUDA_VISIBLE_DEVICES"


def _describe(error: BaseException) -> list[dict[str, object]]:
    """The exception and those that led to it, the last one first."""
    import traceback

    chain: list[dict[str, object]] = []
    current: BaseException | None = error
    while current is not None and len(chain) < 10:
        chain.append(
            {
                "type": type(current).__name__,
                "message": str(current),
                "module": getattr(current, "name", None) if isinstance(current, ImportError) else None,
                "files": [frame.f_code.co_filename for frame, _ in traceback.walk_tb(current.__traceback__)],
            }
        )
        current = current.__cause__ or current.__context__
    return chain


def _what_is_off(name: str, cards_before: str | None) -> str:
    """What the import has turned off: "torch", "CUDA" or nothing."""
    # Hugging Face's libraries, and the many that follow them, say through this whether they will use torch.
    for module in (sys.modules.get(name), sys.modules.get(name + ".utils")):
        asks_for_torch = vars(module).get("is_torch_available") if module else None
        if callable(asks_for_torch) and not asks_for_torch():
            return "torch"
    cards = os.environ.get(_CARDS)
    if cards != cards_before and cards in ("", "-1"):
        return "CUDA"
    return ""


def main() -> None:
    result_path, *names = sys.argv[1:]
    del sys.argv[1:]  # some modules parse the arguments
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]
    cards_before = os.environ.get(_CARDS)
    result: dict[str, object]
    try:
        for name in names:
            __import__(name)
        result = {"off": _what_is_off(names[-1], cards_before)}
    except BaseException as error:
        result = {"errors": _describe(error)}
    import json

    with open(result_path, "w") as stream:
        json.dump(result, stream)
    for output in (sys.__stdout__, sys.__stderr__):
        if output and not output.closed:
            output.flush()
    os._exit(0)  # threads that the module started would keep the process alive


if __name__ == "__main__":
    main()
