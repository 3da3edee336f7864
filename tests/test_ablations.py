"""Each file of conf/ablation/ removes or adds what it names, and its comparison is about that.

One input is changed. No score of the model without that input may move, and some of the other must.
"""

import json
from dataclasses import replace
from functools import cache as memoise
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch

from pipeline.bundle.migration.manifest import migrate
from pipeline.demo import programs
from pipeline.features import dots, featurizer, filler
from pipeline.features import example as examples
from pipeline.formats.npz import graph_from_arrays
from pipeline.graph import columns
from pipeline.models.gnn import network as gnn
from pipeline.models.inference import NetworkScores, score_examples
from pipeline.models.trees.tables import build_tables
from pipeline.rerank.features import build_rerank_table
from pipeline.stages import train
from tests.builders import layout_arrays, save, tile_arrays, with_configs
from tests.conftest import quick, succeed
from tests.networks import configured, example_of, trained_on

ABLATIONS = {path.stem for path in (Path(__file__).parents[1] / "conf/ablation").glob("*.yaml")}
LAYOUT = graph_from_arrays(layout_arrays(configs=120, search="default"))
KERNELS = [
    graph_from_arrays(with_configs(tile_arrays(seed), [*range(30), 0, 0, 1])) for seed in range(4)
]
ORIGINALS = {"layout": [LAYOUT], "tile": KERNELS}


def change_dot_dimensions(graph, patch):
    read_operands = dots.read_operands

    def read_others(*arguments):
        operands = read_operands(*arguments)
        contracted = operands.contracted * np.arange(len(operands.contracted))
        return replace(operands, role=np.roll(operands.role, 1, axis=2), contracted=contracted)

    patch.setattr(dots, "read_operands", read_others)
    return graph


def change_bytes_and_tiles(graph, patch):
    tensors_of = examples.tensors_of

    def enlarge(*arguments):
        tensors = tensors_of(*arguments)
        return replace(tensors, nbytes=tensors.nbytes**1.5)

    patch.setattr(examples, "tensors_of", enlarge)
    patch.setattr(examples.Nodes, "multiply_adds", property(lambda nodes: 1.0 * nodes.rows))
    patch.setattr(examples, "tile_padding", lambda minor, *_: 1 + 1 / minor)
    return graph


def change_frequencies(graph, patch):
    if graph.kind == "tile":
        counts = np.arange(1, len(graph.configs) + 1)
        return replace(graph, configs=replace(graph.configs, counts=counts))
    squared_shares = property(lambda frequencies: frequencies.configs.option_shares**2)
    patch.setattr(examples.OptionFrequencies, "share", squared_shares)
    return graph


def change_list_lengths(graph, patch):
    def fill_longer_lists(graph, rank, *arguments):
        return filler.fill_lists(graph, rank + 1, *arguments)

    patch.setattr(featurizer, "fill_lists", fill_longer_lists)
    return graph


def change_operand_layouts(graph, patch):
    options = graph.configs.options.copy()
    options[:, [6, 7, 12, 13]] = options[:, [7, 6, 13, 12]]
    return replace(graph, configs=replace(graph.configs, options=options))


def change_attention(graph, patch):
    patch.setattr(gnn, "attend", lambda messages, *_: -messages)
    return graph


def change_pooled_vectors(graph, patch):
    pool = gnn.LayoutGnn._pool
    patch.setattr(gnn.LayoutGnn, "_pool", lambda *arguments: -pool(*arguments))
    return graph


def change_familiarity(graph, patch):
    patch.setattr(gnn.Inputs, "familiar_sites", lambda _, e: np.ones(len(e.sites.opcode), bool))
    return graph


def change_nodes_beyond(hops):
    def change_far_nodes(graph, patch):
        sites = set(graph.configs.nodes.tolist())
        near = nx.multi_source_dijkstra_path_length(nx.Graph(graph.edges.tolist()), sites, hops)
        is_far = ~np.isin(np.arange(len(graph.opcode)), list(near))
        node_feat = graph.node_feat.copy()
        node_feat[is_far, columns.ELEMENTS] *= 100
        return replace(graph, node_feat=node_feat)

    return change_far_nodes


@memoise
def configure(ablation):
    return configured(f"ablation={ablation}", "model.width=8")


def make_scorer(kind, ablation):
    """It scores with random weights, under which every input that a network gets has an effect."""
    config = configure(ablation)
    network = trained_on([example_of(graph, config) for graph in ORIGINALS[kind]], config, 0)
    network.inputs.seen.clear()
    with torch.no_grad():
        for weights in network.parameters():
            weights.normal_(std=0.2)

    def score_rows(scored_graphs):
        by_row = []
        for graph in scored_graphs:
            example, number = featurizer.build_distinct_example(
                graph, config.prune, config.featurize
            )
            by_row.append(score_examples([network], [example], np.inf)[0][0][number])
        return np.concatenate(by_row)

    return score_rows


# An input, the ablation that must not read it, the one that must, and the kinds that have it.
INPUTS = [
    (change_dot_dimensions, "no_dots", "reference", "layout tile"),
    (change_bytes_and_tiles, "no_physical", "reference", "layout tile"),
    (change_frequencies, "no_frequency", "reference", "layout tile"),
    (change_list_lengths, "no_padding", "reference", "layout tile"),
    (change_operand_layouts, "no_operand_slots", "reference", "layout"),
    (change_attention, "no_attention", "reference", "layout"),
    (change_pooled_vectors, "no_pooled_head", "reference", "layout"),
    (change_familiarity, "no_caution", "reference", "layout"),
    (change_nodes_beyond(0), "hops_0", "reference", "layout"),
    (change_nodes_beyond(1), "reference", "hops_2", "layout"),
    (change_nodes_beyond(1), "reference", "no_pruning", "layout"),
]


@pytest.mark.parametrize(
    ("change", "without", "having", "kind"),
    [
        pytest.param(change, without, having, kind, id=f"{without}-{having}-{kind}")
        for change, without, having, kinds in INPUTS
        for kind in kinds.split()
    ],
)
def test_an_input_that_an_ablation_lacks_moves_no_score(change, without, having, kind):
    def scores_move(ablation):
        graphs = ORIGINALS[kind]
        score_rows = make_scorer(kind, ablation)
        before = score_rows(graphs)
        with pytest.MonkeyPatch.context() as patch:
            after = score_rows([change(graph, patch) for graph in graphs])
        return not np.allclose(before, after, rtol=1e-9, atol=0)

    assert not scores_move(without)
    assert scores_move(having)


@pytest.mark.parametrize("kind", ORIGINALS)
@pytest.mark.parametrize(
    ("change", "without"),
    [(change_dot_dimensions, "no_dots"), (change_frequencies, "no_frequency")],
)
def test_nor_does_it_move_a_column_of_the_trees(change, without, kind):
    def read_columns(graph, config):
        example = example_of(graph, config)
        tables = build_tables(example, config.prior)
        scores = NetworkScores(np.linspace(0, 1, len(example.configs)), familiarity=1)
        reranker = build_rerank_table(example, scores, config.prior, config.rerank, [])
        parts = tables.parts.columns if tables.parts else []
        return np.concatenate([tables.configs, parts, reranker.columns], axis=None)

    def columns_move(ablation):
        graphs = ORIGINALS[kind]
        before = np.concatenate([read_columns(graph, configure(ablation)) for graph in graphs])
        with pytest.MonkeyPatch.context() as patch:
            changed = [change(graph, patch) for graph in graphs]
            after = np.concatenate([read_columns(graph, configure(ablation)) for graph in changed])
        return not np.allclose(before, after, rtol=1e-6, atol=0, equal_nan=True)

    assert not columns_move(without)
    assert columns_move("reference")


@pytest.mark.parametrize("kind", ORIGINALS)
def test_no_label_moves_the_order_of_the_untrained_model(kind):
    def rank(ablation, power):
        config = configure(ablation)
        graphs = [replace(graph, runtime=graph.runtime**power) for graph in ORIGINALS[kind]]
        labelled = [example_of(graph, config) for graph in graphs]
        network = trained_on(labelled, config, config.train.steps or 2)
        return np.concatenate(score_examples([network], labelled, np.inf), axis=1).argsort()

    assert np.array_equal(rank("untrained", 1), rank("untrained", -1))
    assert not np.array_equal(rank("reference", 1), rank("reference", -1))


@pytest.mark.parametrize("ablation", ["linked", "operand_messages"])
def test_an_ablation_that_adds_messages_changes_the_scores(ablation):
    reference = make_scorer("layout", "reference")([LAYOUT])
    assert not np.allclose(make_scorer("layout", ablation)([LAYOUT]), reference)


def test_without_uniform_draws_the_networks_train_on_the_files_alone(cache, tmp_path, monkeypatch):
    data = tmp_path / "data"
    arrays = layout_arrays(1, configs=600, family=programs.cnn)
    save(data / "layout/xla/default/train/a.npz", arrays)

    def trains_on_draws(ablation):
        members = []
        monkeypatch.setattr(train, "train_networks", lambda _, m, *__, **___: members.extend(m))
        succeed("run", *quick(data, tmp_path / "out", cache), f"ablation={ablation}", "until=train")
        return any(graph.uniform for member in members for graph in member.graphs)

    assert trains_on_draws("reference") and not trains_on_draws("no_uniform_draws")


@pytest.mark.parametrize(
    ("overrides", "applies"),
    [
        ("ablation=untrained", True),
        ("ablation=untrained model=lightgbm", False),
        ("ablation=no_physical model=lightgbm", False),
        ("ablation=no_physical rerank.enabled=true", False),
        ("ablation=no_physical collections=[tile:xla]", True),
        ("ablation=no_attention collections=[tile:xla]", False),
        ("ablation=no_pruning collections=[tile:xla]", False),
        ("ablation=no_pruning", True),
    ],
)
def test_an_ablation_that_cannot_answer_says_so(data, cache, tmp_path, overrides, applies):
    said = succeed("run", *quick(data, tmp_path, cache), *overrides.split(), "until=ingest").err
    assert ("does not apply" not in said) == applies


def test_every_ablation_has_a_test():
    """tests/ensemble/test_runs.py has that of `reranker`."""
    paired = {name for _, without, having, _ in INPUTS for name in (without, having)}
    others = {"untrained", "linked", "operand_messages", "no_uniform_draws", "reranker"}
    assert paired | others == ABLATIONS


@pytest.mark.parametrize("group", ["dots", "physical"])
def test_an_older_bundle_still_reads_what_a_switched_off_group_left_behind(group):
    folder = Path(__file__).parent / "stored/format4/blend"
    manifest = json.loads((folder / "bundle.json").read_text())

    def read_example():
        bundle = migrate(manifest, lambda name: (folder / name).read_bytes())
        return bundle.models["network"].example(LAYOUT)[0]

    whole = read_example()
    manifest["models"]["network"]["featurize"]["groups"][group] = False
    without = read_example()
    assert without.node_columns.shape[1] < whole.node_columns.shape[1]
    assert np.array_equal(without.work, whole.work)
    assert np.array_equal(without.sites.role, whole.sites.role)
