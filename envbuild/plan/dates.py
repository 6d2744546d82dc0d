"""The days that a profile's torch and Python put on its packages."""

from datetime import date, timedelta

from envbuild.catalog import Build
from envbuild.common.versions import numbers
from envbuild.plan.model import Plan

# What is compiled against a torch comes out in the months after it, until the next torch does.
_TIME_TO_CATCH_UP = timedelta(days=90)


def python_released(python: str) -> date:
    """A day by which this Python was out. There is one each October: 3.9 came in 2020."""
    return date(2011 + numbers(python)[1], 10, 31)


def day_for(plan: Plan, *, is_compiled_against_torch: bool) -> date | None:
    """The day as of which a package is taken, if the profile has one."""
    day = plan.profile.as_of_day
    return in_time_for_torch(day, plan.build) if day and is_compiled_against_torch else day


def in_time_for_torch(day: date, build: Build) -> date:
    """The day for what is compiled against torch. It is a later one if that torch did not exist yet."""
    released = torch_released(build)
    return released + _TIME_TO_CATCH_UP if released > day else day


def torch_released(build: Build) -> date:
    """A release that the catalog lacks is taken to be a new one."""
    return date.fromisoformat(build.released) if build.released else date.today()
