import numpy as np

from pipeline.demo.programs import Program
from pipeline.features.alignment import tile_columns
from pipeline.formats.hlo import Module
from pipeline.formats.npz import read_mapping
from tests.networks import configured, example_of


def test_sizes_with_nearly_equal_logs_differ_in_their_alignment():
    def columns(rows):
        program = Program(np.random.default_rng(0), activation_length=0)
        program.dense(program.add("parameter", (rows, 96)), 384, tie=None)
        bounds = np.zeros((1, 24))
        bounds[0, 8:10] = 16, 2  # 128 rows and 256 columns
        graph = read_mapping(Module(program.module).arrays() | {"config_feat": bounds})
        return {k: v[0].tolist() for k, v in tile_columns(example_of(graph, configured())).items()}

    even, odd = columns(1024), columns(1023)
    assert (even["lhs_alignment"], odd["lhs_alignment"]) == ([5, 10], [5, 0])
    assert (even["output_divides"], odd["output_divides"]) == ([False, True], [False, False])
    assert even["lhs_contracts"] == [True, False] and even["rhs_contracts"] == [False, True]
