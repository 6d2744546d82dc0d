"""Property tests here are seeded and quick, so that a failure repeats."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

quick = settings(
    max_examples=300,
    deadline=None,
    database=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def text_of(pieces, longest=12):
    return st.lists(st.sampled_from(pieces), max_size=longest).map("".join)
