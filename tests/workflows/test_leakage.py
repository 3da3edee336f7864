"""What the tasks of real runs read, seen from inside them."""

from collections import defaultdict
from dataclasses import dataclass, field
from tempfile import mkdtemp

import pytest

from pipeline.bundle.folder import read_bundle
from pipeline.demo import programs
from pipeline.engine import cache as entries
from pipeline.stages import predict, train
from tests.builders import copy_of, layout_arrays, save, tile_arrays
from tests.conftest import quick, succeed


@dataclass
class Seen:
    trained_on: dict = field(default_factory=lambda: defaultdict(set))  # network -> families
    scored: list = field(default_factory=list)  # (file, networks)


@pytest.fixture
def seen(monkeypatch):
    """A family is taken from the file's name here, and not from the code under test."""
    found, ensure = Seen(), entries.build_unless_cached

    def watching(folder, build, code):
        inner, needed = build.args
        if inner.func is train._train_member:
            found.trained_on[folder] |= {family(graph.file) for graph in inner.args[0].graphs}
            for base in needed:
                found.trained_on[folder] |= found.trained_on[base.entry.folder]
        if inner.func is predict._write_model_scores:
            _, graphs, networks = inner.args[:3]
            found.scored += [(g.file, [n.entry.folder for n in networks]) for g in graphs]
        return ensure(folder, build, code)

    monkeypatch.setattr(entries, "build_unless_cached", watching)
    return found


def family(file):
    return file.kind, file.path.stem.split("_")[0]


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    """Each has a default and a random file, and two kernels."""
    root = tmp_path_factory.mktemp("families")
    for i in range(6):
        for search in ("default", "random")[: 1 + (i != 2)]:
            save(
                root / f"layout/xla/{search}/train/m{i}.npz",
                layout_arrays(i, configs=300, family=programs.cnn),
            )
        for kernel in range(2):
            save(root / f"tile/xla/train/m{i}_{kernel}.npz", tile_arrays(2 * i + kernel))
    return root


@pytest.mark.parametrize(
    "command",
    [
        ["run", "train.per_collection=joint"],
        ["run", "train.per_collection=finetune"],
        ["run", "train.per_collection=separate"],
        ["run", '+ensemble.other=["model.width=8","train.steps=1","prune.hops=2"]'],
        ["cv", "cv.seeds=1", "cv.folds=2", "cv.leave_one_out_up_to=0"],
    ],
    ids=" ".join,
)
def test_no_network_scores_a_family_that_it_trained_on(families, seen, tmp_path, command):
    overrides = [*quick(families, tmp_path, tmp_path / "cache"), "train.steps=1", "until=predict"]
    succeed(command[0], *overrides, *command[1:])
    assert {file.path for file, _ in seen.scored} == set(families.rglob("*.npz"))
    assert any(file.search == "random" and "default" in file.path.parts for file, _ in seen.scored)
    for file, networks in seen.scored:
        assert networks and all(seen.trained_on[network] for network in networks)
        assert not any(family(file) in seen.trained_on[network] for network in networks)


@pytest.mark.parametrize("command", [["run"], ["cv", "cv.seeds=1", "cv.folds=4"]], ids=" ".join)
def test_an_excluded_graph_is_scored_and_never_trained_on(data, seen, tmp_path, command):
    overrides = [*quick(data, tmp_path, tmp_path / "cache"), "collections=[layout:xla:default]"]
    succeed(*command, *overrides, "train.steps=1", "ingest.exclude=[graph1,held.out]")
    assert set().union(*seen.trained_on.values()) == {("layout", f"graph{i}") for i in (0, 2, 3)}
    name, file = ("held.out", "metrics.json") if command == ["run"] else ("graph1", "cv.json")
    assert f'"layout:xla:default:{name}"' in (tmp_path / file).read_text()


def test_a_network_knows_nothing_of_the_graphs_that_it_holds_out(data, tmp_path, monkeypatch):
    """Weights and scalers alike: another graph in a held-out file's place changes neither."""
    root = copy_of(data, tmp_path)
    # Folds follow the fingerprints, and must stay as they are when a graph gets another size.
    monkeypatch.setattr("pipeline.graph.graph.Graph.fingerprint", lambda g: str(sorted(g.runtime)))

    def networks():
        cache = mkdtemp(dir=tmp_path)  # a cached network would hide a leak that its key misses
        succeed("run", *quick(root, tmp_path / "out", cache), "collections=[layout:xla:default]")
        return read_bundle(tmp_path / "out").models["network"].networks["layout"]

    before = networks()
    for name in ("valid/held.out", "test/hidden"):
        save(root / f"npz/layout/xla/default/{name}.npz", layout_arrays(31, sites=44))
    assert networks() == before
    other_size = layout_arrays(1)  # another architecture would change the folds
    other_size["node_feat"][:, 21:29] *= 2
    other_size["config_runtime"] = other_size["config_runtime"][::-1]
    save(root / "npz/layout/xla/default/train/graph1.npz", other_size)
    assert sorted(old == new for old, new in zip(before, networks(), strict=True)) == [0, 1]
