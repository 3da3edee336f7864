import numpy as np
import pytest

from pipeline.tools.autotune.bitcasts import bitcast_layouts


@pytest.mark.parametrize(
    ("output", "operand"),
    [
        ((2, 3, 4), (6, 4)),
        ((4, 6), (6, 4)),
        ((2, 1, 3), (2, 3, 1)),
        ((6, 1), (2, 3)),
        ((2, 2, 3, 5), (4, 3, 5)),
        ((), (1,)),
    ],
)
def test_a_reshapes_options_move_no_data(output, operand):
    def stored(shape, layout):
        return np.arange(np.prod(shape)).reshape(shape).transpose(layout[::-1]).ravel().tolist()

    options = bitcast_layouts(output, operand)
    assert options and all(stored(output, a) == stored(operand, b) for a, b in options)
