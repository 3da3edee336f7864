import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch

import pipeline
from pipeline.bundle.folder import read_bundle
from pipeline.formats.job import read_job
from pipeline.formats.npz import graph_from_arrays
from pipeline.graph.metrics import kendall_tau, ranking_of
from pipeline.models.inference import score_examples
from pipeline.models.serialization import from_bytes, to_bytes
from pipeline.tools.compress import weight_pruning
from pipeline.tools.compress.distillation import distillation_objective, teacher_logits
from pipeline.tools.compress.quantisation import simulate_int8
from pipeline.tools.compress.settings import CompressSettings
from pipeline.tools.compress.steps import apply_method
from pipeline.training.batches import Supervised, TrainingGraph
from pipeline.training.fitting import fit_network
from tests.builders import layout_arrays, save, tile_arrays, with_configs
from tests.conftest import fail, succeed
from tests.networks import configured, example_of, network_for, storable, train

CONFIG = configured("model.width=32", "train.layout.learning_rate=0.001")


def options(iterations=1):
    return CompressSettings(
        chain=["int8"],
        tolerance=0,
        compare=False,
        finetune=1,
        clusters=8,
        student={"width": 8, "rounds": 1, "independent": True},
        teaching={"temperature": 1, "teacher_weight": 0, "unlabelled": False, "configs": 9},
        weight_pruning={
            "connections": 0.8,
            "channels": 0.25,
            "layers": 1,
            "iterations": iterations,
        },
    )


class Subject:
    def __init__(self, make):
        self.example = example_of(graph_from_arrays(make()), CONFIG)
        network = network_for(self.example, CONFIG)
        self.saved, self.trainings = (
            storable(network, CONFIG),
            0,
        )
        train(network, [self.example], CONFIG, 3)
        self.size, self.bytes, self.before = (
            network.size,
            len(to_bytes(self.saved)),
            self.scores(self.saved),
        )

    def scores(self, saved):
        return score_examples([saved.network], [self.example], np.inf)[0][0]

    def train(self, subject, fraction):
        self.trainings += 1
        train(subject.network, [self.example], CONFIG, 2)

    def compress(self, *chain, iterations=1):
        """Also checks that the result scores the same after saving and loading."""
        for method in chain:
            self.saved = apply_method(method, self.saved, options(iterations), self.train)
        content = to_bytes(self.saved)
        loaded = from_bytes(content, torch.device("cpu"))
        np.testing.assert_allclose(self.scores(loaded), self.scores(self.saved), atol=1e-6, rtol=0)
        return loaded.network, content


@pytest.fixture(params=[layout_arrays, tile_arrays])
def subject(request):
    return Subject(request.param)


def sparsity(network):
    weights = [m.weight.flatten() for m in network.modules() if isinstance(m, torch.nn.Linear)]
    return (torch.cat(weights) == 0).float().mean().item()


@pytest.mark.parametrize("iterations", [1, 3])
def test_connection_pruning_reaches_its_sparsity_and_shrinks_the_file(subject, iterations):
    network, content = subject.compress("connections", iterations=iterations)
    assert sparsity(network) == pytest.approx(0.8, abs=1e-3) and subject.trainings == iterations
    assert len(content) < subject.bytes / 2 and network.size == subject.size


@pytest.mark.parametrize("iterations", [1, 2])
def test_channel_pruning_shrinks_the_tensors(subject, iterations):
    network, _ = subject.compress("channels", iterations=iterations)
    assert network.blocks[1].linear.weight.shape == (72, 24) and network.size < 0.8 * subject.size


def test_channel_pruning_drops_the_smallest_channel(subject):
    weight = subject.saved.network.node_input.weight.data
    weight *= 100
    weight[5] = 0
    narrow = weight_pruning.keep_channels(subject.saved, 31).network
    torch.testing.assert_close(narrow.node_input.weight, torch.cat([weight[:5], weight[6:]]))


def test_layer_pruning_drops_the_smallest_block(subject):
    blocks = subject.saved.network.blocks
    blocks[1].linear.weight.data *= 0.01
    shallow = weight_pruning.keep_rounds(
        from_bytes(to_bytes(subject.saved), torch.device("cpu")), 1
    )
    torch.testing.assert_close(shallow.network.blocks[1].state_dict(), blocks[2].state_dict())
    assert len(subject.compress("layers")[0].blocks) == 2


@pytest.mark.parametrize("method", ["int8", "qat"])
def test_int8_stores_integers(subject, method):
    network, content = subject.compress(method)
    arrays = safetensors.numpy.load(content)
    matrices = [name for name, value in network.named_parameters() if value.ndim == 2]
    assert {arrays[f"{name}:int8"].dtype for name in matrices} == {np.dtype("int8")}
    assert not set(matrices) & set(arrays) and subject.trainings == (method == "qat")
    assert np.corrcoef(subject.scores(subject.saved), subject.before)[0, 1] > 0.9


def test_weight_sharing_leaves_at_most_k_values(subject):
    network, content = subject.compress("kmeans")
    assert max(len(value.unique()) for value in network.parameters() if value.ndim == 2) == 8
    assert len(content) < subject.bytes / 3


@pytest.mark.parametrize("last", ["qat", "kmeans"])
def test_later_steps_keep_dropped_connections_dropped(subject, last):
    assert sparsity(subject.compress("connections", last)[0]) >= 0.799


def test_a_student_follows_its_teacher_against_the_labels(subject):
    example, teaching = subject.example, replace(options().teaching, teacher_weight=0.9)
    taught = Supervised(example, teacher_logits(example, -example.runtime))
    objective = distillation_objective(CONFIG.train.layout, teaching)
    graphs = [TrainingGraph(lambda: taught)]
    schedule = {"name": "", "steps": 120, "seed": 0, "objective": objective}
    fit_network(subject.saved.network, graphs, CONFIG.train, CONFIG.resources, **schedule)
    assert kendall_tau(ranking_of(subject.scores(subject.saved), 0), example.runtime) < -0.5


def command(run, data, cache, out, *overrides):
    places = [f"bundle={run.out}/bundle", f"data.root={data}", f"out={out}", f"cache={cache}"]
    return ["compress", *places, "workers=1", "device=cpu", "train.steps=60", *overrides]


def test_the_default_student(run, data, cache, tmp_path):
    said = succeed(*command(run, data, cache, tmp_path, "compress.tolerance=2")).out
    rows = json.loads((tmp_path / "compress.json").read_text())["rows"]
    names = [
        "teacher",
        "its cost model",
        "student on labels alone",
        "distill",
        "distill + int8",
    ]
    assert [row["model"] for row in rows] == names * 2 and all(name in said for name in names)
    assert rows[1]["agreement"] == pytest.approx(1) and rows[4]["bytes"] < rows[3]["bytes"] / 2
    lost = json.loads((tmp_path / "compress.json").read_text())["lost"]["layout"]
    assert lost == rows[1]["score"] - rows[4]["score"]
    assert "<td>distill + int8</td>" in (tmp_path / "report.html").read_text()

    bundle = pipeline.load(tmp_path / "bundle")
    for arrays in (layout_arrays(30), tile_arrays(30)):
        together = bundle.score(save(tmp_path / "a.npz", arrays))
        alone = [
            bundle.score(save(tmp_path / "a.npz", with_configs(arrays, [i])))[0] for i in range(4)
        ]
        np.testing.assert_allclose(alone, together[:4], atol=1e-5)
        assert together.std() > 1e-3
        model = bundle.cost_model(arrays)
        configs = arrays["node_config_feat" if "node_config_feat" in arrays else "config_feat"]
        assert kendall_tau(ranking_of(model.predict(configs), 0), together) > 0.8
        model.update(configs[:9], arrays["config_runtime"][:9])
        assert model.explain(0)["percent"].sum() >= 0


def test_a_chain_that_loses_too_much_is_warned_of(run, data, cache, tmp_path):
    chain = ["compress.chain=[channels,layers,connections,kmeans]", "compress.finetune=0"]
    harsh = ["compress.weight_pruning.connections=0.999", "collections=[layout:xla:default]"]
    said = succeed(*command(run, data, cache, tmp_path, *chain, *harsh)).err
    assert "more than compress.tolerance" in said and "no tile model" in said
    (content,) = read_bundle(tmp_path).models["network"].networks["layout"]
    model = from_bytes(content, torch.device("cpu")).spec.model
    assert (model["width"], model["rounds"]) == (8, 1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["compress.chain=[int8,channels]"], "must come last"),
        (["compress.chain=[layers,distill]"], "must come first"),
        (["compress=layers", "compress.weight_pruning.layers=3"], "the network has 2"),
    ],
)
def test_chains_that_cannot_work(run, data, cache, tmp_path, overrides, message):
    assert message in fail(*command(run, data, cache, tmp_path, *overrides))


def test_the_teachers_folder_is_never_written(run, data, cache):
    before = {path: path.read_bytes() for path in run.out.rglob("*") if path.is_file()}
    assert "would overwrite the teacher" in fail(*command(run, data, cache, run.out))
    assert before and {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("include_valid", [False, True])
def test_a_score_on_graphs_that_were_trained_on_says_so(include_valid, run, data, cache, tmp_path):
    few = "compress.chain=[int8]", "collections=[tile:xla]", f"train.include_valid={include_valid}"
    said = succeed(*command(run, data, cache, tmp_path, *few)).out
    assert ("trained on the graphs that they are scored on" in said) == include_valid
    assert read_job(tmp_path).caveats == ["trained on it"] * include_valid


def test_a_failed_step_leaves_the_network_without_its_rounding_and_hooks():
    layer = torch.nn.Linear(2, 1)
    torch.nn.init.zeros_(layer.weight)
    with pytest.raises(KeyError), simulate_int8(layer), weight_pruning.keep_zeros(layer):
        raise KeyError
    layer(torch.ones(2)).backward()
    assert set(layer.state_dict()) == {"weight", "bias"}
    assert layer.weight.grad.tolist() == [[1, 1]]
