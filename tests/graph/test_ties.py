import numpy as np
import pytest

from pipeline import InputError
from pipeline.formats.npz import read_npz
from pipeline.graph import ties
from pipeline.graph.ties import find_ties
from tests.builders import layout_arrays


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("chunks", [1, 7, 40])
def test_the_compact_form_expands_to_the_original(tied, chunks):
    arrays = layout_arrays(tied=tied)
    original = arrays["node_config_feat"]
    configs = find_ties(arrays["node_config_ids"], np.array_split(original, chunks))
    np.testing.assert_array_equal(configs.expand(), original)
    assert len(configs.option_counts) == len(np.unique(original, axis=1)[0])


def test_a_group_splits_on_its_very_last_config():
    original = np.full((50, 3, 18), -1, np.float32)
    original[-1, 1, 17] = 5
    configs = find_ties(np.arange(3), np.array_split(original, 10))
    assert configs.group.tolist() == [0, 1, 0]
    np.testing.assert_array_equal(configs.expand(), original)


def test_options_that_were_forgotten_are_found_again(monkeypatch):
    monkeypatch.setattr(ties, "_MOST_REMEMBERED", 2)
    original = layout_arrays()["node_config_feat"]
    configs = find_ties(np.arange(original.shape[1]), np.array_split(original, 40))
    np.testing.assert_array_equal(configs.expand(), original)


def test_a_bad_option_with_the_key_of_a_known_one_is_refused():
    original = np.zeros((2, 1, 18), np.float32)
    original[1, 0, -2:] = [1, -7]
    with pytest.raises(InputError, match="holds -7"):
        find_ties(np.arange(1), np.array_split(original, 2))


def test_a_real_file_expands_to_its_array(sample):
    path = sample / "npz/layout/xla/default/train/resnet50.8x8.fp16.npz"
    configs = read_npz(path).configs
    assert len(configs.option_counts) == 8
    np.testing.assert_array_equal(configs.expand(), np.load(path)["node_config_feat"])
