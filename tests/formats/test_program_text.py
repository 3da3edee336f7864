import gzip
import sys

import pytest

import pipeline
from pipeline import InputError
from tests.conftest import CASES, succeed
from tests.formats.test_protobuf import ATTENTION

HLO = ATTENTION.with_suffix(".txt").read_text()
STABLE = """#loc = loc("é")
module @jit_f {
  func.func public @main(%a: tensor<8x4xf32>, %b: tensor<4x2xf32>) -> tensor<8x2xf32> {
    %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
      : (tensor<8x4xf32>, tensor<4x2xf32>) -> tensor<8x2xf32>
    return %0 : tensor<8x2xf32>
  }
}
"""
DUMP = f"[ScheduleSyncTensorsGraph]\n  step (a.py:4)\n\n## BEGIN_GRAPH\n{HLO}\n## END_GRAPH\n"
SAVED = {
    "plain": str.encode,
    "with a mark": lambda text: text.encode("utf-8-sig"),
    "by PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "by Notepad": lambda text: text.replace("\n", "\r\n").encode("windows-1252"),
    "with CR": lambda text: text.replace("\n", "\r").encode(),
    "packed": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("saved", SAVED)
def test_text_gives_the_graph_of_its_protobuf(saved, tmp_path):
    def read(text):
        (tmp_path / "a").write_bytes(SAVED[saved](text))
        return pipeline.read_graph(tmp_path / "a")

    expected = pipeline.read_graph(ATTENTION)
    for graph in map(read, [HLO, DUMP]):
        assert (graph.fingerprint(), graph.names) == (expected.fingerprint(), expected.names)
    assert pipeline.to_networkx(read(STABLE)).nodes[2]["shape"] == (8, 2)


def test_a_dump_of_two_programs_gives_two_files(tmp_path):
    (tmp_path / "dump.0").write_text(2 * DUMP)
    succeed("convert", tmp_path / "dump.0", "-o", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "dump_0.npz",
        "dump_1.npz",
    ]


@pytest.mark.parametrize("last_words", ["TensorsGraphInfo:", "## BEGIN_GRAPH\n", "parameter(1)"])
def test_a_dump_whose_last_graph_is_cut_off_is_refused(last_words, tmp_path):
    text = (CASES / "torch_trivial_graph/graphs.hlo.0").read_text()
    (tmp_path / "cut").write_text(text.rpartition(last_words)[0] + last_words)
    with pytest.raises(InputError, match="cut: it begins 2 graphs and ends only 1"):
        pipeline.read_graph(tmp_path / "cut")


@pytest.mark.parametrize(("text", "name"), [(HLO, "HLO"), (STABLE, "StableHLO")], ids=range(2))
def test_what_cannot_be_read_is_named(text, name, tmp_path, monkeypatch):
    (tmp_path / "cut").write_text(text[: len(text) * 2 // 3])
    with pytest.raises(InputError, match=f"cut: jaxlib cannot read this {name} text"):
        pipeline.read_graph(tmp_path / "cut")
    monkeypatch.setitem(sys.modules, "jaxlib._hlo", None)
    with pytest.raises(InputError, match=f"this is {name} text.*extra `jax`"):
        pipeline.read_graph(tmp_path / "cut")
