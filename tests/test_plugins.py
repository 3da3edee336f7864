"""The examples of docs/python.md, used from a folder outside the checkout."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pipeline
from pipeline import InputError
from pipeline.bundle.folder import read_bundle
from pipeline.models.serialization import description_of
from pipeline.support import plugins
from tests.conftest import fail, quick, succeed
from tests.runs import LAYOUT, computed, rows

DOCS = (Path(__file__).parents[1] / "docs/python.md").read_text()
EXAMPLES = dict(re.findall(r"This is `(\w+\.py)`:\s+```python\n(.*?)```", DOCS, re.S))
BOTH = ["plugins=[site_sum,odd_sizes]", "model=plugin"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name, code in EXAMPLES.items():
        (tmp_path / name).write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    monkeypatch.setattr(plugins, "_allowed", {})
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def test_a_model_and_a_group_train_in_workers_and_rank_only_when_allowed(data, cache):
    tpurank = Path(sys.executable).with_name("tpurank")
    overrides = [*quick(data, "out", cache), *BOTH, "workers=2", "train.steps=60"]
    subprocess.run([tpurank, "run", *overrides, "submit.report=true"], check=True)
    scorers = json.loads(Path("out/metrics.json").read_text())["scorers"]
    assert scorers["network"]["collections"]["layout:xla:default"] > 0.1
    command = ["rank", "out", *data.glob("npz/**/test"), "-o", "a.csv"]
    assert "needs the plug-ins ['site_sum', 'odd_sizes']" in fail(*command)
    assert not {"site_sum", "odd_sizes"} & set(sys.modules)
    succeed(*command, "--plugins", "site_sum,odd_sizes")
    assert rows(Path("a.csv")) == rows(Path("out/submission.csv"))
    network = read_bundle(Path("out")).models["network"].networks["layout"][0]
    assert "odd_sizes.odd_minor_axis_2" in description_of(network)["inputs"]["config_columns"]

    Path("site_sum.py").write_text(EXAMPLES["site_sum.py"].replace("self.head", "self.last"))
    with pytest.raises(InputError, match="weights do not fit"):
        pipeline.load("out", plugins=["site_sum"])


def test_a_further_model_brings_its_own_plug_ins(data, cache):
    further = ["model=plugin", "plugins=[site_sum,odd_sizes]", "train.steps=60"]
    untrained = ["ablation=untrained", "featurize.groups.physical=false"]
    succeed("run", *quick(data, "out", cache), *untrained, f"+ensemble.mine={json.dumps(further)}")
    first, mine = read_bundle(Path("out")).models.values()
    assert mine.features.uses("odd_sizes") and not first.features.uses("odd_sizes")
    plugins.allowed_plugins().clear()
    command = ["rank", "out", *data.glob("npz/**/test"), "-o", "a.csv"]
    assert "needs the plug-ins ['site_sum', 'odd_sizes']" in fail(*command)
    succeed(*command, "--plugins", "site_sum,odd_sizes")
    assert rows(Path("a.csv")) == rows(Path("out/submission.csv"))


def test_a_plug_ins_layout_columns_reach_every_lightgbm_model(data, cache):
    trees = json.dumps(["model=lightgbm", "train.steps=2"])
    overrides = [*quick(data, "out", cache), LAYOUT, "plugins=[odd_sizes]", "train.steps=2"]
    succeed("run", *overrides, f"+ensemble.trees={trees}")
    table = pipeline.read_run("out")["importances"]
    reading = table[table["column"].str.startswith("odd_sizes.odd_minor_axis_2")]
    assert set(reading["trees"]) == set(table["trees"]) > {"layout options", "layout configs"}
    graph = data / "npz/layout/xla/default/valid/held.out.npz"
    bundle = pipeline.load("out", plugins=["odd_sizes"])
    scores = bundle.score_table(pipeline.read_graph(graph), None, None, whole=True)
    ran = pipeline.read_run("out")["predictions"].query("split == 'valid'")
    assert scores.by_row("reranker") == pytest.approx(ran["reranker"].to_numpy(), abs=1e-6)


def test_its_code_and_what_it_imports_are_in_the_key(data, cache, folder):
    (package := folder / "mine").mkdir()
    (package / "__init__.py").touch()
    (package / "sizes.py").write_text(
        "from . import helper\n"
        "def node_columns(nodes):\n"
        "    return {'size': nodes.tensors.nbytes % helper.DIVISOR}\n"
    )

    def rerun(helper):
        (package / "helper.py").write_text(helper)
        overrides = [*quick(data, "out", cache), LAYOUT, "rerank=none", "train.steps=1"]
        pipeline.run([*overrides, "plugins=[mine.sizes]"])
        return computed(folder / "out")

    assert "train" in rerun("DIVISOR = 3")
    assert not rerun("DIVISOR = 3  # a comment")
    assert {"featurize", "train"} <= rerun("DIVISOR = 1000")
    (package / "helper.py").write_text("DIVISOR = 77")
    command = ["explain", "out", next(data.glob("npz/layout/*/*/valid/*")), "--config", 0]
    assert "has been edited since" in succeed(*command, "--plugins", "mine.sizes").err


def test_an_entry_point_serves_a_config_but_never_a_bundle(data, cache, folder, monkeypatch):
    (info := folder / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tpurank.plugins]\nodd = odd_sizes\n")
    monkeypatch.syspath_prepend(folder)
    overrides = [*quick(data, "out", cache), LAYOUT, "rerank=none", "train.steps=1"]
    succeed("run", *overrides, "+featurize.groups.odd=false", "out=off")
    assert "odd_sizes" not in sys.modules
    succeed("run", *overrides, "+featurize.groups.odd=true")
    plugins.allowed_plugins().clear()
    pipeline.load("off")
    with pytest.raises(InputError, match=r"needs the plug-ins \['odd'\]"):
        pipeline.load("out")
    assert not pipeline.load("out", plugins=["odd"]).simulated


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("absent", None, "was not found"),
        ("odd_sizes.py", None, "no module name"),
        ("physical", "", "name of a part of tpurank"),
        ("empty", "", "is no plug-in"),
        ("broken", "\n1 / 0", "broken.py:2"),
        ("typo", "def", "SyntaxError"),
        ("short", "def node_columns(nodes): return {'a': [1.0]}", "short.a has shape (1,)"),
        ("nan", "def node_columns(n): return {'a': n.rows * float('nan')}", "nan.a holds NaN"),
    ],
)
def test_faulty_plug_ins(data, cache, folder, name, code, message):
    if code is not None:
        (folder / f"{name}.py").write_text(code)
    assert message in fail("run", *quick(data, "out", cache), f"plugins=[{name}]")


def test_model_plugin_needs_a_model(data, cache):
    assert "there are 0" in fail("run", *quick(data, "out", cache), "model=plugin")
    assert "model.depth: unknown key" in fail("run", *BOTH, "+model.depth=2")


def test_a_plug_in_reads_the_edges_and_cannot_change_its_input(data, cache, folder):
    (folder / "meddler.py").write_text(
        "import numpy as np\n"
        "def node_columns(nodes):\n"
        "    fan_out = np.bincount(nodes.graph.edges[:, 1], minlength=len(nodes.graph.opcode))\n"
        "    return {'consumers': fan_out[nodes.rows]}\n"
        "def tile_columns(example):\n"
        "    example.tiles.bounds[:] %= 2\n"
    )
    command = ["run", *quick(data, "out", cache), "plugins=[meddler]", "until=featurize"]
    succeed(*command, "collections=[layout:xla:default]")
    assert "meddler changes its input" in fail(*command, "collections=[tile:xla]")


@pytest.mark.parametrize("name", ["html", "math", "yaml"])
def test_a_plug_in_with_a_librarys_name_is_told_so_and_breaks_nothing(run, folder, name):
    library = __import__(name)
    (folder / f"{name}.py").write_text(EXAMPLES["odd_sizes.py"])
    with pytest.raises(InputError, match=f"{name}.py has the name of another module"):
        pipeline.load(run.out, plugins=[name])
    assert sys.modules[name] is library


def test_a_plug_in_loss_trains_and_is_in_the_key(data, cache, folder):
    command = ["run", *quick(data, "out", cache), "collections=[tile:xla]", "rerank=none"]
    command += ["train.steps=1", "train.tile.loss=squared"]
    assert "train.tile.loss: there is no loss 'squared'" in fail(*command)

    def train_with(code):
        (folder / "squared.py").write_text(code)
        succeed(*command, "plugins=[squared]")
        return pipeline.read_run("out")["curves"]["loss"][0]

    first_loss = train_with(EXAMPLES["squared.py"])
    tripled = train_with(EXAMPLES["squared.py"].replace("return", "return 3 *"))
    assert tripled == pytest.approx(3 * first_loss) and first_loss > 0
    (folder / "squared.py").write_text("def loss(scores, log_runtimes): return scores")
    assert "must return one number" in fail(*command, "plugins=[squared]")
    plugins.allowed_plugins().clear()
    pipeline.load("out")
