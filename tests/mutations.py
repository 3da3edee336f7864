"""Damage to a file, drawn by hypothesis. The same examples come up on every run."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

_BYTE = st.binary(min_size=1, max_size=1)

quickly = settings(
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


@st.composite
def mutated(draw, whole, places=None, inserts=None, most=3):
    """A few bytes are replaced or put in, or take the place of several or of all the rest."""
    content, anywhere = bytearray(whole), st.integers(0, len(whole) - 1)
    for _ in range(draw(st.integers(1, most))):
        at = draw(st.sampled_from(places) | anywhere if places else anywhere)
        length = draw(st.sampled_from([1] * 12 + [0, 9, len(whole)]))  # mostly, sizes still fit
        content[at : at + length] = draw(_BYTE if inserts is None else inserts)
    return bytes(content)
