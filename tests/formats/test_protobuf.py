import bz2
import gzip
import lzma
import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

import pipeline
from pipeline import InputError
from pipeline.demo import programs
from pipeline.features.dots import read_operands
from pipeline.features.filler import ranks
from pipeline.features.tensors import tensors_of
from pipeline.formats.hlo import Module
from pipeline.formats.hlo_schema import message_class
from pipeline.formats.npz import graph_from_arrays, read_npz
from pipeline.formats.npz_schema import LIMITS
from pipeline.formats.protobuf import read_protobuf
from pipeline.graph import opcodes
from pipeline.support.processes import peak_memory, resident_bytes
from tests.builders import layout_arrays, save
from tests.conftest import fail, quick, succeed
from tests.mutations import fuzz_settings, mutations_of

ATTENTION = Path(__file__).parent / "attention_train.hlo.pb"


def module_of(seed):
    """The module behind `layout_arrays(seed)`."""
    return programs.transformer(np.random.default_rng(seed), 22, 110).module


def tuning_data():
    tuning = message_class("ModuleTuningData")(module=module_of(0), config_index_to_node=[2])
    for dims, time, error in [([1, 0], 10, False), ([0, 1], 99, True), ([0, 1], 20, False)]:
        layouts = {"layout_config": {"nodes": [{"tensors": [{"dims": dims}]}]}}
        profile = {"compute_time_ns": time}
        tuning.runs.add(module_config=layouts, profile=profile, error=error, is_default=time == 10)
    return tuning


def test_the_four_kinds_are_told_apart(tmp_path):
    module, tuning = module_of(0), tuning_data()
    for message, configs in [
        (module, [0]),
        (message_class("HloProto")(hlo_module=module), [0]),
        (tuning, [2]),
        (message_class("TuningData")(modules=[tuning, tuning]), [2, 2]),
    ]:
        (tmp_path / "a.pb").write_bytes(message.SerializeToString())
        found = read_protobuf(tmp_path / "a.pb")
        assert [len(each.graph.configs) for each in found] == configs
        np.testing.assert_array_equal(found[0].graph.node_feat, layout_arrays(0)["node_feat"])


def test_rank_takes_a_protobufs_own_configs(run, tmp_path):
    (tmp_path / "a.pb").write_bytes(tuning_data().SerializeToString())
    succeed("rank", run.out, tmp_path / "a.pb", "-o", tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().split()[1] in ("layout:a,0;1", "layout:a,1;0")


def test_a_module_without_runs_converts_to_a_graph_without_configs(tmp_path):
    succeed("convert", ATTENTION, "-o", tmp_path)
    graph = read_npz(tmp_path / "attention_train.hlo.npz")
    assert len(graph.configs) == 0 and (graph.opcode == opcodes.DOT).sum() == 26


@fuzz_settings
@given(content=mutations_of(tuning_data().SerializeToString()))
def test_a_mutated_protobuf_is_a_sound_graph_or_refused(tmp_path, content):
    """The format has no checksum, so a changed number is another valid file."""
    (tmp_path / "a.pb").write_bytes(content)
    with suppress(InputError):
        graph = pipeline.read_graph(tmp_path / "a.pb")
        assert np.isfinite(graph.node_feat).all() and graph.edges.max() < len(graph.opcode)


@pytest.mark.parametrize(("suffix", "module"), [("xz", lzma), ("gz", gzip), ("bz2", bz2)])
def test_compressed_protobufs_are_read_within_the_limit(run, tmp_path, monkeypatch, suffix, module):
    whole, path = tuning_data().SerializeToString(), tmp_path / f"a.pb.{suffix}"
    path.write_bytes(module.compress(whole))
    succeed("rank", run.out, tmp_path, "-o", tmp_path / "a.csv")
    assert "layout:a," in (tmp_path / "a.csv").read_text()
    monkeypatch.setattr("pipeline.formats.protobuf.MAX_BYTES", len(whole))
    assert len(pipeline.read_graph(path).configs) == 2
    path.write_bytes(module.compress(whole + b"\0"))
    assert "more than the limit" in fail("convert", path, "-o", tmp_path)
    path.write_bytes(module.compress(whole)[:-9])
    assert "data is truncated" in fail("convert", path, "-o", tmp_path)


def field(number, content):
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


@pytest.mark.parametrize(
    ("path", "refusal"),
    [
        ([1, 3, 2], "it has more than the limit of 1,000 nodes"),
        ([1, 1, 3, 2], "it has more than the limit of 1,000 nodes"),
        ([1, 3], "it has more than the limit of 1,000 nodes"),
        ([3], "it has more than the limit of 1,000 nodes"),
        ([1], "truncated, or neither"),
    ],
)
def test_millions_of_empty_parts_are_refused_in_little_memory(tmp_path, monkeypatch, path, refusal):
    monkeypatch.setitem(LIMITS, "nodes", 1000)
    content = field(path[-1], b"") * 5_000_000
    for number in reversed(path[:-1]):
        content = field(number, content)
    (tmp_path / "a.pb").write_bytes(content)
    before = resident_bytes()
    with peak_memory() as peak_bytes, pytest.raises(InputError, match=rf"a\.pb: {refusal}"):
        read_protobuf(tmp_path / "a.pb")
    assert peak_bytes() - before < 100e6


def test_too_many_runs_are_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "configs", 2)
    content = field(1, module_of(0).SerializeToString()) + 3 * field(3, b"")
    (tmp_path / "a.pb").write_bytes(content)
    with pytest.raises(InputError, match="more than the limit of 2 configs"):
        read_protobuf(tmp_path / "a.pb")


@pytest.mark.parametrize(("element_type", "size"), [(20, 1), (21, 0.5), (22, 0.5), (32, 0.5)])
def test_newer_types_have_their_size_and_one_warning(tmp_path, element_type, size):
    module = module_of(0)
    node = module.computations[0].instructions[0]
    node.shape.element_type, node.opcode = element_type, "erf"
    for name in "ab":
        (tmp_path / f"{name}.pb").write_bytes(module.SerializeToString())
    printed = succeed("convert", tmp_path, "-o", tmp_path).err
    assert (
        printed.count("element types that are newer") == printed.count("operations that are") == 1
    )
    for name, each in [("a.pb", size), ("a.npz", 1)]:
        graph = pipeline.read_graph(tmp_path / name)
        tensors = tensors_of(graph, ranks(graph.node_feat), np.array([0]))
        assert tensors.nbytes == each * np.prod(node.shape.dimensions)


def test_exact_dot_dimensions_equal_the_text_dump():
    graph, text = pipeline.read_graph(ATTENTION), ATTENTION.with_suffix(".txt").read_text()
    lines = [line for line in text.splitlines() if " = " in line]
    names = [line.removeprefix("  ROOT").split()[0] for line in lines]
    dots = np.flatnonzero(graph.opcode == opcodes.DOT)
    assert len(dots) == 26
    for row in dots:
        operands = re.search(r" dot\((.*?)\)", lines[row])[1].split(", ")
        assert [names[i] for i in graph.exact.operands[row]] == operands
        lists = ["lhs_contracting", "rhs_contracting", "lhs_batch", "rhs_batch"]
        for name, axes in zip(lists, graph.exact.axes[row], strict=True):
            written = re.search(name + r"_dims=\{(.*?)\}", lines[row])
            assert ",".join(map(str, axes[axes >= 0])) == (written[1] if written else "")


def test_how_often_inference_from_shapes_is_right():
    """features/dots.py quotes these counts."""
    (converted,) = read_protobuf(ATTENTION)
    graph, rank = converted.graph, ranks(converted.graph.node_feat)
    exact, inferred = (read_operands(g, rank) for g in (graph, graph_from_arrays(converted.arrays)))
    dots = graph.opcode == opcodes.DOT
    right = (exact.role == inferred.role).all(axis=(1, 2)) & (exact.rows == inferred.rows).all(
        axis=1
    )
    np.testing.assert_array_equal(exact.contracted, inferred.contracted)
    assert right[dots & ~inferred.ambiguous].all()
    assert (right[dots].sum(), inferred.ambiguous[dots].sum()) == (21, 11)


def test_gather_dimensions_are_read():
    program = programs.Program(np.random.default_rng(0), 1)
    table, indices = program.add("parameter", (9, 4)), program.add("parameter", (5, 1))
    numbers = {"window_axes": [1], "collapsed_axes": [0], "index_map": [0], "index_vector_axis": 1}
    program.add("gather", (5, 4), table, indices, gather=numbers)
    axes = Module(program.module).exact_dimensions().axes[2]
    assert axes[:, :2].tolist() == [[1, -1], [0, -1], [0, -1], [1, -1]]


def test_the_pb_tree_is_used_where_it_matches(data, cache, tmp_path):
    root = tmp_path / "kaggle"
    shutil.copytree(data, root / "npz_all")
    folder = root / "pb/pb/layout/xla/default/train"
    folder.mkdir(parents=True)
    for name, seed in [("graph0", 0), ("graph1", 1), ("graph2", 3)]:
        (folder / f"{name}.pb").write_bytes(module_of(seed).SerializeToString())
    printed = succeed("run", *quick(root, tmp_path / "out", cache), "rerank=none").err
    assert "exact (from protobufs) for 2 layout graphs" in printed
    assert "graph2.pb: not the same graph" in printed
    beside = root / "npz_all/npz/layout/xla/default/train/graph0.npz"
    assert pipeline.read_graph(beside).exact is not None
    bundle = pipeline.load(tmp_path / "out")
    inferred = bundle.score(save(tmp_path / "alone.npz", layout_arrays(0)))
    assert np.corrcoef(bundle.score(beside), inferred)[0, 1] > 0.8


def test_the_real_layout_protobuf_gives_the_published_arrays(sample, tmp_path):
    succeed("convert", sample / "protos/module_tuning_data_layout.pb", "-o", tmp_path)
    ours = np.load(tmp_path / "module_tuning_data_layout.npz")
    published = np.load(sample / "npz/layout/xla/default/valid/unet_3d.4x4.bf16.npz")
    assert set(ours) == set(published)
    for key in ("node_feat", "node_opcode", "edge_index", "node_config_ids", "node_splits"):
        np.testing.assert_array_equal(ours[key], published[key], strict=True)
        assert ours[key].tobytes() == published[key].tobytes()

    def runs(arrays):
        return set(
            zip(map(bytes, arrays["node_config_feat"]), arrays["config_runtime"], strict=True)
        )

    files = sample.glob("npz/layout/xla/*/valid/unet_3d.4x4.bf16.npz")
    assert len(ours["config_runtime"]) == 112
    assert runs(ours) <= set().union(*(runs(np.load(file)) for file in files))


def test_the_real_tile_protobuf_gives_the_fifteen_kernels(sample, tmp_path):
    def kernels(paths):
        return sorted(
            [(k, v.dtype, v.tobytes()) for k, v in sorted(np.load(p).items())] for p in paths
        )

    succeed("convert", sample / "protos/op_tuning_data.pb", "-o", tmp_path)
    ours = kernels(tmp_path.glob("*.npz"))
    assert len(ours) == 15 and ours == kernels(sample.glob("npz/tile/xla/*/op_tuning_*.npz"))
