import errno

import pytest

from envbuild import InputError
from envbuild.common.errors import did_you_mean, from_os_error, worst_status


def test_an_error_gives_its_place_its_cause_and_a_fix():
    assert str(InputError("it is wrong", "correct it", "p.yaml:3")) == "p.yaml:3: it is wrong\n  fix: correct it"


@pytest.mark.parametrize(("number", "status"), [(errno.ENOSPC, 3), (errno.EACCES, 3), (errno.ELOOP, 2)])
def test_an_os_error_is_blamed_on_the_host_or_on_the_input(number, status):
    assert from_os_error(OSError(number, "no", "/x")).status == status


@pytest.mark.parametrize(("statuses", "worst"), [([], 0), ([0, 3], 3), ([3, 2], 2), ([2, 0, 1], 1)])
def test_the_worst_status(statuses, worst):
    assert worst_status(statuses) == worst


@pytest.mark.parametrize(("typed", "fix"), [("trch", "did you mean `torch`?"), ("zzz", "see the list")])
def test_only_a_close_word_is_suggested(typed, fix):
    assert did_you_mean(typed, ["torch", "cuda"], "see the list") == fix
