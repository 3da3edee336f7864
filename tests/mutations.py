"""Damage to a file, drawn by hypothesis. The same examples come up on every run."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

_BYTE = st.binary(min_size=1, max_size=1)

fuzz_settings = settings(
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


@st.composite
def mutations_of(draw, whole, places=None, inserts=None, most=3):
    """Draw a copy of the bytes `whole` with up to `most` edits, which favour `places` if given.

    An edit puts in a byte, or one of `inserts`, in the place of one byte, none, nine or the rest.
    """
    content = bytearray(whole)
    positions = st.integers(0, len(whole) - 1)
    if places:
        positions = st.sampled_from(places) | positions
    for _ in range(draw(st.integers(1, most))):
        start = draw(positions)
        length = draw(st.sampled_from([1] * 12 + [0, 9, len(whole)]))  # mostly, sizes still fit
        content[start : start + length] = draw(_BYTE if inserts is None else inserts)
    return bytes(content)
