import numpy as np
import pytest
import torch

from pipeline.models.inference import score_examples
from pipeline.training.monitoring import History, Validation
from tests.models.published.builders import KERNEL, build_network
from tests.second_device import second_device


def test_tgraph_has_the_published_parameter_counts():
    assert build_network("model=tgraph")[0].size == 215_013
    assert build_network("experiment=winner", collection="layout:nlp:default")[0].size == 215_013
    assert build_network("experiment=winner", collection="layout:nlp:random")[0].size == 460_577


def test_the_winners_stem_starts_as_xaviers_and_its_tile_network_drops_out():
    first = build_network("model=tgraph")[0].blocks[0].linear
    assert first.weight.std().item() == pytest.approx((2 / (246 + 128)) ** 0.5, rel=0.02)
    assert (first.bias == 0.01).all()
    network, example, _ = build_network("experiment=winner", graph=KERNEL)
    assert all(block.attention.temperature == 0.5 for block in network.blocks)
    assert isinstance(network.config[-1], torch.nn.Linear)
    network.blocks.eval()
    batch = network.collator().collate([example], np.inf)
    assert not network(batch).equal(network(batch))


def test_tgraph_scores_depend_on_the_batch():
    network, example, _ = build_network("model=tgraph", "model.width=16")
    network.eval()
    among, apart = (
        network(network.collator().collate([e], np.inf)) for e in (example, example.take([0, 1]))
    )
    assert not torch.allclose(among[:2], apart)


def test_the_winners_checkpoints_are_chosen_on_all_configs_in_one_pass():
    network, example, config = build_network("experiment=winner", "model.width=8")
    assert config.train.validation.configs > 100_040  # the longest file's
    calls = []
    network.register_forward_hook(lambda *_: calls.append(1))
    Validation([lambda: example], config.train.validation).record(network, History(), np.inf)
    assert len(calls) == 1
    score_examples([network], [example], np.inf)
    assert len(calls) == 1 + 10


@pytest.mark.parametrize("attention", ["true", "false"])
def test_on_a_gpu_the_activations_stay_within_the_memory_budget(attention):
    def count_kept_bytes(memory):
        network.memory = memory
        kept = {}

        def note(tensor):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network.train()(batch)
        for weight in network.parameters():
            kept.pop(weight.untyped_storage().data_ptr(), None)
        return sum(storage.nbytes() for storage in kept.values())

    with second_device() as device:
        overrides = "model=tgraph", f"model.attention={attention}", f"device={device}"
        network, example, _ = build_network(*overrides)
        batch = network.collator().collate([example], np.inf)
        budget = 0.9 * count_kept_bytes(np.inf)
        assert count_kept_bytes(budget) <= budget
