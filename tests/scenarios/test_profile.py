"""The time that huge profiles may cost. It is measured here because unit tests are not timed."""

import time

import pytest

from envbuild import InputError, load_profiles
from tests.unit.profile.huge_profiles import HUGE_PROFILES


@pytest.mark.parametrize(("text", "cause"), HUGE_PROFILES)
def test_huge_input_is_refused_quickly(tmp_path, text, cause):
    (tmp_path / "p.yaml").write_text(text)
    started = time.process_time()
    with pytest.raises(InputError, match=cause):
        load_profiles(tmp_path / "p.yaml")
    assert time.process_time() - started < 2
