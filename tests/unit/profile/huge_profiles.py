"""Profiles that must be refused before they cost much, each with the words of its error."""

import pytest

from tests.rig.site import SMALL

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))
AXIS = str([f"3.{minor}" for minor in range(40)])

HUGE_PROFILES = [
    pytest.param(BOMB, "too many", id="aliases"),
    pytest.param("run: " + "[" * 500_000, "too deep|nesting depth", id="depth"),
    pytest.param(SMALL + "#" * 1_000_001, "1 MB", id="size"),
    pytest.param(f"cuda: 11.5\nmatrix: {{torch: {AXIS}, python: {AXIS}}}", "1,600", id="matrix"),
]
