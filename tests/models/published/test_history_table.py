import torch

from pipeline.models.published.history_table import HistoricalTable
from tests.models.published.builders import build_gst


def test_the_gst_table_keeps_within_the_budget_by_forgetting_the_oldest_configs():
    _, batch, _ = build_gst()
    table, unknown, values = HistoricalTable(), torch.zeros(3), torch.rand(6, 3)
    forgot = [table.put(batch.example.take([i]), values[[i]], 3 * 20) for i in range(6)]
    actual, has_all = table.get(batch.example, unknown)
    assert forgot == [False] * 3 + [True] * 3 and table.nbytes <= 3 * 20 and not has_all
    assert actual[3:].equal(values[3:]) and not actual[:3].any()
