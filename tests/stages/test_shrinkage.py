from pipeline.ensemble.trial import Trial
from pipeline.stages.shrinkage import _graphs_of_new_architectures
from tests.data.test_folds import graph


def test_an_architecture_is_not_new_if_one_of_its_graphs_is_in_no_fold():
    seen, relative, new = (graph(stem, "layout:xla:default") for stem in "abc")
    trial = Trial(
        training=[seen, relative, new],
        targets=[],
        validation=[],
        prepared={},
        seed=0,
        architectures={"a": "a", "b": "a", "c": "c"},
        folds=[[relative], [new]],
    )
    assert _graphs_of_new_architectures(trial) == [(new, 1)]
