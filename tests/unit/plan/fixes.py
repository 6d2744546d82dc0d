"""Follows the fixes that `check` gives. The unit tests take a sample of the grid, and a scenario all of it."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

from envbuild import check
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import Requirement


def profile(torch, cuda, python="3.11", **fields):
    return Profile(Path("/p.yaml"), "p", torch=torch, cuda=cuda, python=python, **fields)


def fixed(broken, fix):
    """Do what the fix says, as a user would."""
    changes = dict(re.findall(r"`(\w+): ([^`]+)`", fix)) | ({"os": ""} if "remove `os`" in fix else {})
    pins = {name: Requirement(name, specifier) for name, specifier in re.findall(r"write `(\w+)([=<][^`]+)`", fix)}
    return replace(broken, **changes, packages=tuple(pins.get(package.name, package) for package in broken.packages))


GRID = [
    profile(torch, cuda, python, gpus=gpus, driver=driver, packages=(Requirement("torchvision", "==0.9.0"),))
    for torch, cuda, python, gpus, driver in itertools.product(
        ["1.8.0", "2.0", "2.8.0", "2.14.1"],
        ["10.2", "11.8", "12.2", "13.0"],
        ["3.6", "3.12"],
        [(), ("K80",), ("V100", "H100"), ("GTX 1080", "RTX 5090"), ("B200",)],
        ["", "470.57", "550"],
    )
]


def outcomes_of_fixes(profiles):
    """What came of the first fix for each profile: "cured", "impossible", or the words of a fix that did not work."""
    outcomes = set()
    for broken in profiles:
        for error in check(broken).errors[:1]:
            if error.fix.startswith("no build covers all the targets"):
                outcomes.add("impossible")
            elif check(fixed(broken, error.fix)).errors:
                outcomes.add(f"{error} did not cure {broken}")
            else:
                outcomes.add("cured")
    return outcomes
