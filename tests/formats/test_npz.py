import io
import re
import zipfile
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given

from pipeline import InputError
from pipeline.formats.npz import read_npz, write_npz
from tests.builders import layout_arrays, save, tile_arrays
from tests.mutations import fuzz_settings, mutations_of

LAYOUT, TILE = layout_arrays(configs=8, sites=11), tile_arrays()


def contents(graph):
    configs = graph.configs.expand() if graph.kind == "layout" else graph.configs.bounds
    sites = getattr(graph.configs, "nodes", None)
    return [graph.node_feat, graph.opcode, graph.edges, graph.runtime, configs, sites]


def changed(key, index, value, arrays=LAYOUT):
    values = arrays[key].astype(float)
    values[index] = value
    return arrays | {key: values}


def test_the_arrays_come_back(tmp_path):
    graph = read_npz(save(tmp_path / "a.npz", LAYOUT))
    keys = "node_feat node_opcode edge_index config_runtime node_config_feat node_config_ids"
    np.testing.assert_equal(contents(graph), [LAYOUT[key] for key in keys.split()])


def test_tile_runtimes_are_over_their_normalisers(tmp_path):
    arrays = TILE | {"config_runtime_normalizers": np.arange(1, 31)}
    graph = read_npz(save(tmp_path / "a.npz", arrays))
    np.testing.assert_array_equal(graph.runtime, TILE["config_runtime"] / np.arange(1, 31))


HARMLESS = {
    "int32": {k: v.astype(np.int32) for k, v in LAYOUT.items() if v.dtype.kind != "f"},
    "float64": {k: v.astype(np.float64) for k, v in LAYOUT.items()},
    "big-endian": {k: v.astype(v.dtype.newbyteorder(">")) for k, v in LAYOUT.items()},
    "Fortran order": {k: np.asfortranarray(v) for k, v in LAYOUT.items()},
    "extra keys": {"note": np.array(["hello"]), "pickled": np.array([{}])},
    "flat splits": {"node_splits": LAYOUT["node_splits"].ravel()},
    "unsorted, repeated edges": {"edge_index": np.tile(LAYOUT["edge_index"][::-1], (2, 1))},
}


@pytest.mark.parametrize("name", HARMLESS)
def test_other_spellings_give_the_same_graph(tmp_path, name):
    clean = read_npz(save(tmp_path / "a.npz", LAYOUT))
    odd = read_npz(save(tmp_path / "b.npz", LAYOUT | HARMLESS[name]))
    np.testing.assert_equal(contents(odd), contents(clean))


def test_uncompressed_and_without_splits(tmp_path):
    np.savez(tmp_path / "b.npz", **{k: v for k, v in LAYOUT.items() if k != "node_splits"})
    clean = read_npz(save(tmp_path / "a.npz", LAYOUT))
    np.testing.assert_equal(contents(read_npz(tmp_path / "b.npz")), contents(clean))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({k: v for k, v in LAYOUT.items() if k != "edge_index"}, "'edge_index' is missing"),
        (LAYOUT | {"config_runtime": np.ones(3)}, "has shape"),
        (LAYOUT | {"node_feat": LAYOUT["node_feat"][:, :100]}, "has shape"),
        (LAYOUT | {"node_opcode": np.array([{}])}, "object array"),
        (changed("edge_index", (0, 0), 10**6), "out of the range"),
        (changed("node_config_ids", 0, -1), "out of the range"),
        (changed("node_config_ids", 0, LAYOUT["node_config_ids"][1]), "twice"),
        (changed("node_feat", (2, 30), np.nan), "NaN or infinite at row 2, column 30"),
        (changed("node_feat", (2, 30), 1e300), "NaN or infinite"),
        (changed("config_runtime", 0, -5), "negative"),
        *(
            (changed("node_config_feat", (7, 5, 3), v), "whole numbers")
            for v in (0.5, 6, -2, 257, np.nan)
        ),
        (TILE, "a tile file in a layout folder"),
    ],
)
def test_bad_arrays_are_refused_by_name(tmp_path, arrays, cause):
    with pytest.raises(InputError, match=f"bad.npz: .*{cause}"):
        read_npz(save(tmp_path / "bad.npz", arrays), "layout")


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_versions_of_the_array_header(tmp_path, version):
    with zipfile.ZipFile(tmp_path / "b.npz", "w") as archive:
        for key, values in LAYOUT.items():
            with archive.open(f"{key}.npy", "w") as member:
                np.lib.format.write_array(member, values, version)
    clean = read_npz(save(tmp_path / "a.npz", LAYOUT))
    np.testing.assert_equal(contents(read_npz(tmp_path / "b.npz")), contents(clean))


def header_only(shape):
    buffer = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"PK\x03\x04 and no more", "truncated"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
        (b"\x1f\x8b\x08", "not yet unpacked"),
        (b"\xfd7zXZ\0", "xz archive"),
        (zipped({"npz/a.npz": b""}), "not yet unpacked"),
        (zipped({"node_feat.npy": header_only((10**10, 140))}), "the limit is"),
    ],
    ids=range(8),
)
def test_other_files_are_recognised(tmp_path, content, cause):
    (tmp_path / "bad.npz").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.npz: .*{cause}"):
        read_npz(tmp_path / "bad.npz")


def test_too_many_configs_are_refused(tmp_path):
    count = 5_000_001
    huge = {"node_config_ids": [], "node_config_feat": np.zeros((count, 0, 18))}
    with pytest.raises(InputError, match="5,000,001 configs; the limit"):
        read_npz(
            save(tmp_path / "a.npz", LAYOUT | huge | {"config_runtime": np.zeros(count, "i1")})
        )


@pytest.mark.parametrize("arrays", [LAYOUT, TILE], ids=["layout", "tile"])
@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_mutated_file_is_read_correctly_or_refused(tmp_path, arrays, write):
    write(path := tmp_path / "a.npz", **arrays)
    whole, clean = path.read_bytes(), contents(read_npz(path))
    headers = [found.start() + i for found in re.finditer(b"PK", whole) for i in range(180)]

    @fuzz_settings
    @given(mutations_of(whole, headers))
    def check(content):
        path.write_bytes(content)
        with suppress(InputError):
            np.testing.assert_equal(contents(read_npz(path)), clean)

    check()


def test_a_users_own_zipfile_keeps_its_codec():
    assert zipfile.zlib is zlib and zipfile.crc32 is zlib.crc32


def test_streamed_writing_gives_the_published_array(tmp_path):
    configs = read_npz(save(tmp_path / "a.npz", LAYOUT)).configs
    write_npz(tmp_path / "b.npz", {}, configs)
    written = np.load(tmp_path / "b.npz")["node_config_feat"]
    np.testing.assert_array_equal(written, LAYOUT["node_config_feat"], strict=True)
