"""Programs as people export them. The files in `tests/cases` fail as public reports did."""

import json
import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import pipeline
from pipeline import InputError
from pipeline.data.inputs import read_graphs
from pipeline.features.featurizer import build_distinct_example
from pipeline.formats.programs import parsing
from pipeline.formats.protobuf import read_protobuf
from pipeline.graph import columns, opcodes
from tests.conftest import CASES, fail, succeed
from tests.networks import configured

SQUARE, COUNT = jax.ShapeDtypeStruct((16, 16), "float32"), jax.ShapeDtypeStruct((), "int32")


def dots(graph):
    """Each one's shape, and how often it runs."""
    counts = np.ones(len(graph.opcode)) if graph.executions is None else graph.executions
    rows = np.flatnonzero(graph.opcode == opcodes.DOT)
    return sorted((graph.node_feat[i, columns.SHAPE][:2].tolist(), counts[i]) for i in rows)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("sharded/program.mlir", [[16, 96]]),
        ("elided_weights/program.mlir", [[512, 24]]),
        ("elided_hlo_constant/program.hlo", [[64, 32000]]),
        ("bytecode/program.mlirbc", [[512, 24]]),
        ("bytecode/program.jax_export", [[512, 24]]),
        ("entry_name/program.mlir", [[512, 24]]),
        ("no_header/program.hlo", [[512, 24]]),
        ("several_modules/programs.hlo", [[512, 24], [512, 200]]),
        (
            "dump_folder/dump_proto/module_0000.jit_layer.cpu_after_optimizations.hlo.pb",
            [[512, 24]],
        ),
    ],
)
def test_each_form_gives_its_dots(name, shapes):
    graphs = read_graphs(CASES / name).values()
    assert [dots(graph) for graph in graphs] == [[(shape, 1)] for shape in shapes]
    for graph in graphs:
        assert graph.kind == "layout" and opcodes.ID["custom-call"] not in graph.opcode


def test_an_elided_constant_is_never_filled_in():
    (module,) = parsing.parse_programs((CASES / "elided_hlo_constant/program.hlo").read_bytes())
    assert len(module) < 2000


@pytest.mark.parametrize("between", ["\n", "\n// -----\n"])
def test_several_mlir_modules_give_a_graph_each(between, tmp_path):
    texts = [
        (CASES / name / "program.mlir").read_text() for name in ("entry_name", "elided_weights")
    ]
    (tmp_path / "two.mlir").write_text(between.join(texts))
    assert list(read_graphs(tmp_path / "two.mlir")) == ["two_0", "two_1"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (
            "dynamic_batch/program.mlir",
            r"tensor<\?x256xf32>, has a dynamic dimension.*fixed shapes",
        ),
        ("dynamic_batch/exported.mlir", "has a dynamic dimension"),
        ("torch_lazy_ir/graphs.txt.0", "lazy IR.*XLA_SAVE_TENSORS_FMT=hlo"),
        ("dump_folder/dump/module_0000.jit_layer.debug_options", "neither StableHLO nor HLO"),
    ],
)
def test_what_cannot_be_costed_is_named(name, cause):
    with pytest.raises(InputError, match=cause):
        pipeline.read_graph(CASES / name)


def test_a_dynamic_dimension_in_hlo_is_refused_unless_it_has_a_bound(tmp_path):
    text = (CASES / "no_header/program.hlo").read_text()
    (tmp_path / "open").write_text(text.replace("512", "?"))
    (tmp_path / "bounded").write_text(text.replace("512", "<=512"))
    assert "instruction x has a dynamic" in fail("convert", tmp_path / "open", "-o", tmp_path)
    assert dots(pipeline.read_graph(tmp_path / "bounded")) == [([512, 24], 1)]


def in_every_form(function, folder, *arguments):
    lowered = jax.jit(function).lower(*arguments)
    (folder / "a.mlir").write_text(lowered.as_text())
    (folder / "a.hlo").write_text(lowered.as_text("hlo"))
    (folder / "a.pb").write_bytes(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())
    sources = [lowered, *(folder / name for name in ("a.mlir", "a.hlo", "a.pb"))]
    return list(map(pipeline.read_graph, sources))


@jax.jit
def squared(x):
    return x @ x


def scanned(x, trips):
    return lax.scan(lambda y, _: (squared(y), None), x, length=trips)[0]


def branching_in_a_scan(x):
    def step(y, _):
        return lax.cond(y.sum() > 0, lambda z: z @ z, lambda z: z @ z.T, y), None

    return lax.scan(step, x, length=12)[0]


def counted(start, stop, step):
    def loop(x):
        going = (lambda s: s[0] < stop) if step > 0 else (lambda s: s[0] >= stop)
        return lax.while_loop(going, lambda s: (s[0] + step, s[1] @ s[1]), (start, x))[1]

    return loop


@pytest.mark.parametrize(
    ("function", "counts"),
    [
        (lambda x: scanned(squared(x), 1000), [1, 1000]),
        (lambda x: lax.fori_loop(2, 7, lambda _, y: scanned(y, 3), x), [15]),
        (lambda x: jax.jit(lambda y, n: lax.fori_loop(0, n, lambda _, z: z @ z, y))(x, 9), [9]),
        (counted(1, 10, 4), [3]),
        (counted(10, 0, -5), [3]),
        (counted(10, 3, 1), [0]),
        (counted(np.int8(-3), np.int8(9), np.int8(2)), [6]),
        (counted(np.uint8(0), np.uint8(200), np.uint8(1)), [200]),
        (counted(np.int16(0), np.int16(300), np.int16(1)), [300]),
        (counted(np.uint16(0), np.uint16(300), np.uint16(2)), [150]),
        (branching_in_a_scan, [6, 6]),
    ],
)
def test_an_operation_counts_as_often_as_it_runs(function, counts, tmp_path):
    for graph in in_every_form(function, tmp_path, SQUARE):
        assert [count for _, count in dots(graph)] == counts


def test_a_stated_trip_count_is_used_and_an_unknown_one_is_named(tmp_path):
    in_every_form(lambda x, n: lax.fori_loop(0, n, lambda _, y: y @ y, x), tmp_path, SQUARE, COUNT)
    said = succeed("convert", tmp_path / "a.hlo", "-o", tmp_path).err
    assert re.search(r"inside while\S* run depends on the data, so they count once", said)
    stated = r'\1, backend_config={"known_trip_count":{"n":"12"}}'
    text = re.sub(r"(body=\S+?)(?=,|\n)", stated, (tmp_path / "a.hlo").read_text())
    (tmp_path / "b.hlo").write_text(text)
    assert dots(pipeline.read_graph(tmp_path / "b.hlo")) == [([16, 16], 12)]


BRANCHES = """
%first (a: f32[2,2]) -> f32[2,2] {
  %a = f32[2,2] parameter(0)
  ROOT %b = f32[2,2] dot(%a, %a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}
%second (c: f32[2,3]) -> f32[2,2] {
  %c = f32[2,3] parameter(0)
  ROOT %d = f32[2,2] dot(%c, %c), lhs_contracting_dims={1}, rhs_contracting_dims={1}
}
%last {
  %x = f32[2,2] parameter(0)
  %y = f32[2,3] parameter(1)
  %index = s32[] CHOICE
  ROOT %choice = f32[2,2] conditional(%index, %x, %y), branch_computations={%first, %second}
}
"""


@pytest.mark.parametrize(
    ("choice", "counts"),
    [("constant(0)", [1, 0]), ("constant(7)", [0, 1]), ("parameter(2)", [0.5, 0.5])],
)
def test_one_branch_runs_in_text_without_a_header_or_an_entry(choice, counts, tmp_path):
    (tmp_path / "a.hlo").write_text(BRANCHES.replace("CHOICE", choice))
    said = succeed("convert", tmp_path / "a.hlo", "-o", tmp_path).err
    graph = pipeline.read_graph(tmp_path / "a.npz")
    assert graph.executions[graph.opcode == opcodes.DOT].tolist() == counts
    assert ("which branch of choice runs" in said) == (choice == "parameter(2)")


def test_the_dot_in_the_loop_gets_the_blame_also_after_a_conversion(tmp_path):
    looped = CASES / "loop_trips/trips_1000.mlir"
    (once := tmp_path / "once.mlir").write_text(looped.read_text().replace("<1000>", "<1>"))
    succeed("convert", looped, "-o", tmp_path)
    succeed("candidates", looped, "-o", tmp_path / "drawn.npz")
    for path in (once, looped, tmp_path / "trips_1000.npz", tmp_path / "drawn.npz"):
        told = json.loads(succeed("explain", "prior", path, "--config", 1, "--json").out)
        assert told["rows"][0]["shape"] == ("[8192, 16]" if path == once else "[1024, 16]")
        assert told["interval"][0] > -100 and not told["from_measurements"]
    said = succeed("explain", "prior", looped, "--config", 1).out
    assert "share" in said and " % " not in said


def test_a_copy_is_traced_through_a_call(tmp_path):
    config = configured()
    for graph in in_every_form(lambda x: squared(jax.nn.relu(squared(x))), tmp_path, SQUARE):
        assert opcodes.ID["call"] not in graph.opcode
        assert len({graph.names[i] for i in np.flatnonzero(graph.opcode == opcodes.DOT)}) == 2
        example, _ = build_distinct_example(
            pipeline.candidates(graph, 9), config.prune, config.featurize
        )
        assert (example.producers.group >= 0).any()


def test_a_search_that_began_before_calls_were_inlined_resumes(tmp_path, monkeypatch):
    in_every_form(lambda x: jnp.tanh(squared(x)) @ x, tmp_path, SQUARE)
    search = "search", "prior", tmp_path / "a.mlir", "--measure", "sh -c 'echo 1'", "-o", tmp_path
    with monkeypatch.context() as patched:
        as_written = read_protobuf(tmp_path / "a.mlir", as_written=True)[0].graph
        patched.setattr("pipeline.tools.autotune.search.read_graph", lambda _: as_written)
        succeed(*search, "--budget", 2)
    assert "resuming after 2" in succeed(*search, "--budget", 3).err


def test_the_manual_goes_from_each_export_to_ranked_layouts(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/autotuning.md").read_text()
    page = manual.partition("## From an exported program")[2]
    monkeypatch.chdir(tmp_path)
    names = {"Path": Path, "jax": jax, "f": lambda x: x @ x, "arguments": [SQUARE]}
    exec(re.search(r"\| JAX \| `(.*?)`", page)[1], names)
    shutil.copy(CASES / "torch_trivial_graph/graphs.hlo.0", tmp_path)
    for dump in ("dump", "dump_proto"):
        shutil.rmtree("dump", ignore_errors=True)
        shutil.copytree(CASES / "dump_folder" / dump, "dump")
        commands = re.search(r"```sh\n(.*?)```", page, re.S)[1].splitlines()
        ranked, _ = (succeed(*shlex.split(line)[1:]) for line in commands)
        assert "graphs.hlo_0 is left out" in ranked.err
        expected = ["layout:program", "layout:graphs.hlo_1", "layout:module_0000.jit_layer"]
        assert list(json.loads(Path("best.json").read_text())) == expected


def test_a_failure_to_partition_is_named(monkeypatch):
    failing = mock.Mock(side_effect=ValueError("no such mesh"))
    monkeypatch.setattr("pipeline.formats.programs.sharding._compile_in_subprocess", failing)
    with pytest.raises(InputError, match="cannot read this sharded HLO: no such mesh"):
        pipeline.read_graph(CASES / "sharded/program.mlir")
