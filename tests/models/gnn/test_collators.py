import numpy as np
import pytest
import torch

from benchmarks.stress_graphs import dense
from pipeline.demo import programs
from pipeline.formats.npz import graph_from_arrays
from pipeline.models.gnn.plain import plain_scores
from pipeline.models.inference import score_examples
from tests.builders import layout_arrays
from tests.models.gnn.builders import build_network
from tests.networks import configured, example_of


def test_graphs_in_one_batch_score_as_they_do_alone():
    kinds = [(programs.cnn, 40), (programs.transformer, 7), (programs.cnn, 25)]
    graphs = [
        graph_from_arrays(layout_arrays(seed, family=family, configs=configs))
        for seed, (family, configs) in enumerate(kinds)
    ]
    network, _ = build_network(graphs[0], "model.caution=0")
    examples = [example_of(graph, configured()) for graph in graphs]
    together = network(network.collator().collate(examples, np.inf))
    alone = torch.cat([plain_scores(network, example) for example in examples])
    torch.testing.assert_close(together, alone, rtol=0, atol=1e-6)


def test_messages_that_are_made_a_few_at_a_time_give_the_same_scores():
    network, example = build_network(dense(30_000, node_count=300))
    ((_, piece),) = network.collator().pieces(example, 2**25)
    assert len(piece.rounds[0].messages.blocks) > 1
    roomy, tight = (score_examples([network], [example], memory)[0] for memory in (np.inf, 2**25))
    np.testing.assert_allclose(tight, roomy, atol=1e-6, rtol=0)


@pytest.mark.parametrize("tied", [True, False])
def test_the_memory_budget_does_not_change_the_scores(tied):
    network, example = build_network(graph_from_arrays(layout_arrays(tied=tied)))
    roomy = score_examples([network], [example], np.inf)[0]
    for memory in (1, 300_000):
        assert len(list(network.collator().pieces(example, memory))) > 4
        np.testing.assert_allclose(
            score_examples([network], [example], memory)[0], roomy, atol=1e-6, rtol=0
        )
