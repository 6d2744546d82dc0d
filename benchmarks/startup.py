"""How quickly the commands that need no engine answer."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ENVBUILD = str(Path(sys.executable).with_name("envbuild"))


def _seconds(*command: str | Path) -> float:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    times = []
    for _ in range(11):
        started = time.perf_counter()
        subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def startup_rows(folder: Path) -> list[tuple[str, str, str, float, float]]:
    for count in (1, 100, 1000):
        (folder / str(count)).mkdir(parents=True)
        for index in range(count):
            text = "torch: 2.4.1\ncuda: 12.1\npython: 3.11\npackages: [torchvision]\ntargets: {gpus: [V100, A100]}\n"
            (folder / f"{count}/{index}.yaml").write_text(text)
    bare, usage = _seconds(sys.executable, "-c", "pass"), _seconds(ENVBUILD, "--help")
    one, hundred, thousand = (_seconds(ENVBUILD, "check", folder / str(count)) for count in (1, 100, 1000))
    cases = (
        ("`--help`, against `python -c pass`", usage, bare, 25),
        ("`check`, against `python -c pass`", one, bare, 25),
        ("`check` of 1,000 profiles, against 100", thousand, hundred, 12),
    )
    return [
        (name, f"{ours * 1000:.0f} ms", f"{other * 1000:.0f} ms", ours / other, limit)
        for name, ours, other, limit in cases
    ]
