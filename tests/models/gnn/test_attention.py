import math

import torch

from pipeline.models.gnn.attention import attend


def test_the_formula_on_one_node_under_two_configs():
    """With T = 1/2 the weights are 9 and 1 in one channel, and reach the limit in the other."""
    m = torch.tensor([[math.log(3), 100.0], [0.0, 200.0]])
    log_temperature = torch.tensor([math.log(0.5)])
    mix = torch.tensor([2.0, 1.0])
    attended = attend(m, log_temperature, mix, lambda rows: rows.mean(dim=0))
    expected = [
        [math.log(3) * (1 + 2 * math.log(1 + 9 / 5)), 100 * (1 + math.log(2))],
        [0.0, 200 * (1 + math.log(2))],
    ]
    torch.testing.assert_close(attended, torch.tensor(expected))
