from dataclasses import replace

import numpy as np
import pytest

from pipeline.ensemble.blend import Blend
from pipeline.ensemble.blend_fitting import HeldOutGraph
from pipeline.stages.blend import _pick_repeated_unless_worse
from tests.ensemble.builders import table_of


@pytest.mark.parametrize(("fastest", "is_picked"), [(0, True), (4, False), (6, True)])
def test_the_repeated_config_is_picked_unless_that_costs_out_of_fold(fastest, is_picked):
    """The model ranks the configs by their numbers, and the last is the repeated one."""
    number = np.array([0, 1, 2, 3, 4, 5, 6, 6])
    table = table_of(np.where(number == fastest, 1.0, 2.0), network=np.arange(7))
    kernel = HeldOutGraph("tile:xla", "a model", replace(table, number=number))
    weights = {"tile:xla": {"network": 1}}
    blend = _pick_repeated_unless_worse(Blend(weights, weights), [kernel])
    assert blend.picks_repeated == is_picked
