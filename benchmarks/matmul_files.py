"""Matrix products that were measured on a GPU, written as tile files.

The source is `a100_mm.zip` of the GitHub repository AlnisM/autoheuristic-datasets (commit 3ed2bc4),
which Alnis Murtovi collected for PyTorch's AutoHeuristic. It has Triton kernels with up to 30 block
sizes each. It states no licence, so the user supplies it.

- The blocks of m and n become the output bounds, and those of k and n the kernel bounds.
- Triton's stages and warps fill the input bounds, which the TPU's files leave at 0.
- n is stretched eightfold, so that Triton's smallest block of 16 columns is a TPU's block of 128.
"""

import hashlib
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pipeline.formats.npz import write_npz
from pipeline.graph import columns, opcodes
from pipeline.support.arrays import Floats

_PROBLEM = ["m", "k", "n", "dtype", "lhs_row_major", "rhs_row_major"]
_KNOBS = {
    "block_m": "BLOCK-M",
    "block_k": "BLOCK-K",
    "block_n": "BLOCK-N",
    "stages": "numstages",
    "warps": "numwarps",
}
_STRETCH = 8

# Columns of `node_feat`.
_TYPE_COLUMN = {"torch.float16": 12, "torch.bfloat16": 15}
_PRODUCTS_OF_EMPTY_LISTS = [44, 52, 60, 68, 76, 84, 112, 116, 120, 124, 128, 132]
_PARAMETER_NUMBER = 30
_ROOT_CONVOLUTION = [0, 94, 100, 106, 107, 108]  # the root mark, feature axes and group counts


def write_kernels(archive: Path, root: Path, *, half: bool) -> None:
    """Write a dataset in which a fifth of the shapes are valid, and all or half the rest train.

    A product and its transposes are in one split, and in one of eight made-up models.
    """
    for (source, *problem), rows in _read_measurements(archive).group_by("source", *_PROBLEM):
        number = int(_digest(sorted(problem[:3])), 16)
        split = "train" if number % 5 else "valid"
        if half and split == "train" and number // 40 % 2:
            continue
        name = f"{source}.{split}{number // 5 % 8}_{_digest(problem)[:16]}.npz"
        write_npz(root / "npz/tile/xla" / split / name, _build_kernel(rows))


def _digest(value: object) -> str:
    return hashlib.md5(repr(value).encode()).hexdigest()


def _read_measurements(archive: Path) -> pl.DataFrame:
    """Return one row per problem and config, with the median of its measurements."""
    with zipfile.ZipFile(archive) as files:
        names = sorted(name for name in files.namelist() if name.endswith(".txt"))
        table = pl.concat(_read_log(name, files.read(name)) for name in names)
    table = table.filter(pl.col("source") == pl.col("source").min().over(_PROBLEM))
    keys = ["source", *_PROBLEM, *_KNOBS]
    medians = table.group_by(keys).agg(pl.col("ms").median()).sort(keys)
    return medians.sample(fraction=1, shuffle=True, seed=0)


def _read_log(name: str, content: bytes) -> pl.DataFrame:
    source = next((source for source in ("hf", "timm") if f"_{source}_" in name), "random")
    table = pl.read_csv(content, skip_lines=1, infer_schema_length=0).filter(
        pl.col("choice").str.starts_with("type=triton"),
        pl.col("feedback") != "inf",
        pl.col("mat1_dtype").is_in(list(_TYPE_COLUMN)),
    )
    knobs = {
        ours: pl.col("choice").str.extract(theirs + r"=(\d+)").cast(pl.Int64)
        for ours, theirs in _KNOBS.items()
    }
    return table.select(
        pl.col("m", "k", "n").cast(pl.Int64),
        source=pl.lit(source),
        dtype="mat1_dtype",
        lhs_row_major=pl.col("mat1_stride_1") == "1",
        rhs_row_major=pl.col("mat2_stride_1") == "1",
        ms=pl.col("feedback").cast(pl.Float64),
        **knobs,
    )


def _build_kernel(rows: pl.DataFrame) -> dict[str, Any]:
    m, k, n, dtype, lhs_row_major, rhs_row_major = rows.select(_PROBLEM).row(0)
    lhs = _build_node((m, k), dtype, is_row_major=lhs_row_major)
    rhs = _build_node((k, _STRETCH * n), dtype, is_row_major=rhs_row_major)
    result = _build_node((m, _STRETCH * n), dtype, is_row_major=True)
    rhs[_PARAMETER_NUMBER] = 1
    result[_ROOT_CONVOLUTION] = 1

    block_m, block_k, block_n, stages, warps = (rows[name].to_numpy() for name in _KNOBS)
    if rhs_row_major:
        kernel_bounds = _build_bounds(block_k // 8, block_n // 16)
    else:
        kernel_bounds = _build_bounds(block_n, block_k / 16)
    output_bounds = _build_bounds(block_m // 8, block_n // 16)
    runtime = np.rint(rows["ms"].to_numpy() * 1e6).astype(np.int64)
    parameter = opcodes.ID["parameter"]
    return {
        "node_feat": np.stack([lhs, rhs, result]),
        "node_opcode": np.array([parameter, parameter, opcodes.CONVOLUTION], np.uint8),
        "edge_index": np.array([[2, 0], [2, 1]]),
        "config_feat": np.hstack([kernel_bounds, output_bounds, _build_bounds(stages, warps)]),
        "config_runtime": runtime,
        "config_runtime_normalizers": np.full(len(rows), int(np.median(runtime))),
    }


def _build_node(shape: tuple[int, int], dtype: str, *, is_row_major: bool) -> Floats:
    node = np.zeros(columns.WIDTH, np.float32)
    node[[*_PRODUCTS_OF_EMPTY_LISTS, _TYPE_COLUMN[dtype]]] = 1
    first = columns.SHAPE.start
    node[first : first + 8] = _build_bounds(*np.array(shape, float)[:, None])[0]
    node[columns.LAYOUT][:2] = (1, 0) if is_row_major else (0, 1)
    return node


def _build_bounds(first: Floats, second: Floats) -> Floats:
    """Return (rows, 8) lists of two numbers, in six places, with their sums and products."""
    unused = np.zeros((len(first), 4))
    lists = np.column_stack([first, second, unused, first + second, first * second])
    return lists.astype(np.float32)
