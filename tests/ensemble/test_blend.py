from dataclasses import replace

import numpy as np
import pytest

from pipeline.ensemble.blend import Blend
from pipeline.ensemble.blend_fitting import Blender, Case, HeldOutGraph, by_collection
from pipeline.ensemble.score_table import ScoreTable
from pipeline.graph.collections import COLLECTIONS

RANDOM, SEARCHED = "layout:xla:random", "layout:xla:default"
NEW, FAMILIAR = Case(RANDOM, False), Case(RANDOM, True)
HELPERS = {Case(name, False): {"reranker": 0.25, "counting": 0.15} for name in COLLECTIONS}


def table_of(runtime, **scores):
    rows = np.arange(len(runtime))
    return ScoreTable({k: np.array(v, float) for k, v in scores.items()}, rows, runtime, rows)


def graphs(count, collection=RANDOM, familiarity=0, seed=0, configs=300, **noise):
    """Each scorer is the truth plus that much noise."""
    rng, made = np.random.default_rng(seed), []
    for i in range(count):
        truth = rng.normal(size=configs)
        scores = {name: truth + rng.normal(0, size, configs) for name, size in noise.items()}
        table = replace(table_of(np.exp(truth / 9), **scores), familiarity=familiarity)
        made.append(HeldOutGraph(collection, f"design {i}", table))
    return made


def test_weights_leave_the_default_as_graphs_grow_many():
    few, many = (
        Blender(["network"], HELPERS).fit(graphs(n, network=2, reranker=0.1, counting=0.5))[NEW]
        for n in (3, 60)
    )
    assert 0.25 < few["reranker"] < 0.5 and many["reranker"] > 0.7
    assert sum(few.values()) == pytest.approx(1)


def test_a_helper_that_does_harm_gets_no_weight_even_with_few_graphs():
    fitted = Blender(["network"], HELPERS).fit(graphs(3, network=1, reranker=99, counting=0.5))
    assert fitted[NEW]["reranker"] == 0 < fitted[NEW]["counting"]


def test_nothing_spoils_a_perfect_model():
    held = graphs(4, network=0, other=0.3, reranker=0.3, counting=0.3)
    weights = Blender(["network", "other"], HELPERS).fit(held)[NEW]
    assert weights == {"network": 1, "other": 0, "reranker": 0, "counting": 0}


@pytest.mark.parametrize("collection", [RANDOM, "tile:xla"])
@pytest.mark.parametrize("count", [1, 4, 20])
def test_a_model_of_pure_noise_changes_no_weight(collection, count):
    for seed in range(12):
        held = graphs(count, collection, seed=seed, configs=40, network=1.5, noise=1e6)
        fitted = Blender(["network", "noise"], shortlist=32).fit(held)
        assert all(weights["noise"] == 0 for weights in fitted.values())


def test_a_far_better_further_model_leads_even_with_one_graph():
    assert Blender(["network", "good"]).fit(graphs(1, network=99, good=0.5))[NEW]["good"] == 1


def test_two_models_with_errors_of_their_own_share_the_weight():
    weights = Blender(["network", "other"]).fit(graphs(30, network=1, other=1))[NEW]
    assert 0.25 < weights["other"] < 0.75


def test_each_collection_and_case_has_its_own_weights():
    held = [
        *graphs(5, network=0.1, other=9),
        *graphs(5, familiarity=1, network=9, other=0.1),
        *graphs(5, "layout:nlp:random", network=9, other=0.1),
    ]
    fitted = Blender(["network", "other"]).fit(held)
    cases = NEW, Case(RANDOM, True), Case("layout:nlp:random", False)
    assert [fitted[case]["other"] for case in cases] == [0, 1, 1]


def test_a_case_with_nothing_to_fit_on_follows_its_nearest_kin():
    noise = {"reranker": 99, "counting": 99}
    held = graphs(5, network=9, other=0.1, **noise) + graphs(
        5, SEARCHED, network=0.1, other=9, **noise
    )
    fitted = Blender(["network", "other"], HELPERS).fit(held)
    assert fitted[Case("layout:nlp:random", False)] == fitted[NEW]
    assert fitted[Case("layout:nlp:default", False)] == fitted[Case(SEARCHED, False)]
    assert fitted[Case("layout:nlp:random", True)] == {"network": 0, "other": 1}
    assert fitted[Case("tile:xla", False)]["reranker"] == 0  # it did harm where it was tried


def test_candidates_that_look_searched_are_fitted_with_the_searched():
    (graph,) = graphs(1, network=1)
    assert (
        replace(graph, table=replace(graph.table, search_evidence=0.9)).case.collection == SEARCHED
    )


def test_a_graph_gets_a_mixture_of_the_cases_that_it_lies_between():
    fitted = {Case(name, known): {"network": 1} for name in COLLECTIONS for known in (False, True)}
    fitted |= {NEW: {"padding": 1}, Case(SEARCHED, False): {"counting": 1}}
    blend = Blend(*by_collection(fitted, "layout"), ["network"], None)

    def weights(collection, **facts):
        return blend.weights_of(replace(table_of(np.ones(2)), **facts), collection)

    assert weights(RANDOM, familiarity=0.75) == {"network": 0.75, "padding": 0.25}
    assert weights(SEARCHED) == weights(RANDOM, search_evidence=1) == {"counting": 1}
    assert weights(None, search_evidence=1) == {"counting": 0.5, "network": 0.5}


def tile_blend(shortlist, **weights):
    return Blend({"tile:xla": weights}, {"tile:xla": weights}, ["network", "other"], shortlist)


def test_a_blend_keeps_the_first_models_scale_and_the_rest_of_a_list_behind():
    table = table_of(np.ones(5), network=[5, 1, 4, 2, 3], reranker=[0, 9, 0, 8, 7])
    blended = tile_blend(3, reranker=1).scores(table, None)
    np.testing.assert_allclose(blended, [5, 3, 4, 2, 1], atol=1e-6)


def test_a_further_models_favourite_need_not_be_on_the_first_models_shortlist():
    table = table_of(np.ones(5), network=[5, 1, 4, 2, 3], other=[1, 5, 2, 4, 3])
    blend = tile_blend(2, other=0.9, network=0.1)
    assert blend.scores(table, None).argsort()[:2].tolist() == [0, 2]
    assert blend.kept_models == ["network", "other"]
    assert tile_blend(2, network=1, other=0).kept_models == ["network"]


def test_a_model_without_weight_is_kept_if_the_reranker_has_some_and_reads_it():
    for weight, kept in [(0, ["network"]), (0.5, ["network", "other"])]:
        blend = tile_blend(2, network=1 - weight, reranker=weight)
        assert replace(blend, stacked=["other"]).kept_models == kept


def test_tables_join_where_one_model_tells_more_configs_apart():
    rows = np.arange(4)
    coarse = ScoreTable({"a": np.array([7.0, 8])}, np.array([0, 0, 1, 0]), rows, rows)
    fine = ScoreTable({"b": np.array([1.0, 2, 3])}, np.array([2, 0, 1, 2]), rows, rows)
    both = coarse.joined(fine)
    assert [both.by_row(name).tolist() for name in "ab"] == [[7, 7, 8, 7], [3, 1, 2, 3]]
    assert sorted(both.counts) == [1, 1, 2]


def test_on_familiar_graphs_the_reranker_keeps_the_fold_networks_share_of_its_weight():
    held = graphs(9, familiarity=1, network=1, other=1, reranker=0.5)
    blender = Blender(["network", "other"], {FAMILIAR: {"reranker": 0.25}})
    whole, cut = (replace(blender, fold_share=share).fit(held)[FAMILIAR] for share in (1, 0.2))
    assert cut["reranker"] == pytest.approx(0.2 * whole["reranker"]) and cut["reranker"] > 0
    assert cut["other"] / cut["network"] == pytest.approx(whole["other"] / whole["network"])
    assert sum(cut.values()) == pytest.approx(1)


def test_a_gain_on_one_odd_graph_earns_a_helper_no_weight_on_new_architectures():
    def weight(familiarity):
        usual = graphs(4, familiarity=familiarity, network=0.5, reranker=0.8, counting=99)
        (odd,) = graphs(1, familiarity=familiarity, network=99, reranker=0.5, counting=99)
        helpers = dict.fromkeys([NEW, FAMILIAR], HELPERS[NEW])
        held = [*usual, replace(odd, architecture="odd")]
        return Blender(["network"], helpers).fit(held)[odd.case]["reranker"]

    assert weight(familiarity=0) == 0 < weight(familiarity=1)


def test_helpers_get_no_weight_on_new_architectures_if_they_were_tried_on_none():
    held = graphs(5, familiarity=1, network=1, reranker=0.1, counting=0.1)
    assert Blender(["network"], HELPERS).fit(held)[NEW]["network"] == 1


def test_a_further_model_joins_only_for_a_clear_gain():
    """The other model is the first with a little of its noise removed."""
    held = graphs(2, network=1)

    def weight(removed):
        better = []
        for graph in held:
            first, truth = graph.table.scores["network"], 9 * np.log(graph.table.runtime)
            other = first + removed * (truth - first)
            better.append(replace(graph, table=graph.table.with_scores({"other": other})))
        return Blender(["network", "other"]).fit(better)[NEW]["other"]

    assert weight(0.02) == 0 < weight(0.5)


def weight_of_a_like_model(own_error, familiarity=1, count=3, fold_share=1):
    """The two models share most of their errors, so their mean gains little."""
    rng, held = np.random.default_rng(1), []
    for graph in graphs(count, familiarity=familiarity, configs=3000, network=1):
        shared = graph.table.scores["network"]
        noise = {"network": 0.15, "other": own_error}
        scores = {name: rng.normal(shared, size) for name, size in noise.items()}
        held.append(replace(graph, table=graph.table.with_scores(scores)))
    return Blender(["network", "other"], fold_share=fold_share).fit(held)[held[0].case]["other"]


def test_on_familiar_graphs_a_model_as_good_as_the_lead_need_only_do_no_harm():
    assert 0.4 < weight_of_a_like_model(0.15) < 0.6
    assert weight_of_a_like_model(0.15, familiarity=0) == weight_of_a_like_model(0.8) == 0


def test_brief_folds_tell_little_about_which_of_two_close_models_is_better():
    whole, brief = (weight_of_a_like_model(0.22, count=12, fold_share=share) for share in (1, 0.2))
    assert 0 < whole < 0.45
    assert 0.5 - brief == pytest.approx(0.2 * (0.5 - whole))


def test_brief_folds_still_show_a_clearly_worse_model():
    held = graphs(30, familiarity=1, network=1, other=1.5)
    whole, brief = (Blender(["network", "other"], fold_share=x).fit(held) for x in (1, 0.2))
    assert brief[FAMILIAR] == pytest.approx(whole[FAMILIAR])
    assert 0 < brief[FAMILIAR]["other"] < 0.3
