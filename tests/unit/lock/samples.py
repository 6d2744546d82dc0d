"""The stored sample of a lock, and made-up packages to put in it."""

from dataclasses import replace
from pathlib import Path

from envbuild.lock.model import Package, SourceKind, hash_of_names, read_lock

GOLDEN_PATH = Path(__file__).parents[2] / "data/golden.lock"
GOLDEN = read_lock(GOLDEN_PATH)


def package(name, source=SourceKind.PYPI, **fields):
    return replace(Package(name, "1.0", f"{name}-1.0-py3-none-any.whl", 1, "a" * 64, source), **fields)


def golden_with(*wheels):
    return replace(GOLDEN, wheels=(*GOLDEN.wheels, *wheels), names_hash=hash_of_names([*GOLDEN.packages, *wheels]))
