"""The value of `as_of`, as people type it."""

from datetime import date

import pytest

from envbuild import InputError, load_profiles

HEAD = "torch: 2.4.1\ncuda: 12.1\npython: 3.11\n"


@pytest.mark.parametrize("typed", ["2023-04-05", "'2023-04-05'", "2023/4/5", "2023.04.05", "\u201c2023-04-05\u201d"])
def test_a_date_starts_with_its_year(write, typed):
    (profile,) = load_profiles(write("p.yaml", f"{HEAD}as_of: {typed}"))
    assert (profile.as_of, profile.as_of_day) == ("2023-04-05", date(2023, 4, 5))


def test_now_is_no_day(write):
    (profile,) = load_profiles(write("p.yaml", f"{HEAD}as_of: Now"))
    assert (profile.as_of, profile.as_of_day) == ("now", None)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("04/05/2023", "not a date"),
        ("2023", "not a date"),
        ("2023-02-30", "no such day"),
        ("2099-01-01", "yet to come"),
    ],
)
def test_anything_else_is_refused_at_its_line(write, typed, cause):
    with pytest.raises(InputError, match=rf"p\.yaml:4: .*{cause}"):
        load_profiles(write("p.yaml", f"{HEAD}as_of: {typed}"))
