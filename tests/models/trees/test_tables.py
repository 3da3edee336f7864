import numpy as np

from pipeline.features.example import Choices
from pipeline.features.featurizer import layout_columns
from pipeline.features.moments import sample_columns
from pipeline.graph import opcodes
from pipeline.models.gnn.untrained import implied_copies
from pipeline.models.trees.tables import build_tables, config_names, part_names
from tests.models.trees.builders import cnn
from tests.networks import (
    PRIOR,
)


def test_a_configs_columns_are_those_of_its_sites_and_its_copies():
    example = cnn()
    names, tables = sample_columns(example).names, build_tables(example, PRIOR)
    table = dict(zip(config_names("layout", names), tables.configs.T, strict=True))
    configs = np.arange(len(example.configs))
    products = np.flatnonzero(opcodes.IS_PRODUCT[example.sites.opcode])
    by_site = [layout_columns(Choices(example, 0 * configs + i, configs)).values for i in products]
    given = np.mean(by_site, axis=0)[:, names.index("output_given")]
    wanted = {"output_given.products": given, "copied_bytes": implied_copies(example)[0]}
    for name, values in wanted.items():
        centred = values - np.average(values, weights=example.configs.counts)
        assert np.ptp(values) > 0.01
        np.testing.assert_allclose(table[name], centred, atol=1e-4)
    assert tables.parts.columns.shape[1] == len(set(part_names(names)))
