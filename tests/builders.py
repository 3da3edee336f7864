"""Small graphs, and ways to change them, for many tests."""

import shutil
from dataclasses import replace

import numpy as np

from pipeline.demo import costs, programs
from pipeline.formats.hlo import Module


def layout_arrays(
    seed=0, *, configs=40, tied=True, search="random", family=programs.transformer, sites=22
):
    rng = np.random.default_rng(seed)
    program = family(rng, sites, 5 * sites)
    if not tied:
        program.sites = [replace(site, tie=site.row) for site in program.sites]
    layouts, runtime = costs.simulate_layout_runs(program, search, configs, rng)
    module = Module(program.module)
    return module.arrays() | {
        "node_config_ids": layouts.nodes,
        "node_config_feat": layouts.expand().astype(np.float32),
        "config_runtime": runtime,
        "node_splits": module.splits(),
    }


def tile_arrays(seed=0, *, configs=30):
    rng = np.random.default_rng(seed)
    program = programs.kernel(rng)
    bounds, runtime = costs.simulate_tile_runs(program, configs, rng)
    return Module(program.module).arrays() | {
        "config_feat": bounds,
        "config_runtime": runtime,
        "config_runtime_normalizers": np.full(configs, runtime[0]),
    }


def save(path, arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **arrays)
    return path


def with_configs(arrays, rows):
    per_config = ("node_config_feat", "config_feat", "config_runtime", "config_runtime_normalizers")
    return arrays | {key: arrays[key][rows] for key in per_config if key in arrays}


def with_nodes_shuffled(arrays, seed=1):
    old = np.random.default_rng(seed).permutation(len(arrays["node_feat"]))
    new = np.argsort(old)
    moved = {key: arrays[key][old] for key in ("node_feat", "node_opcode")}
    moved["edge_index"] = new[arrays["edge_index"]]
    if "node_config_ids" in arrays:
        ids = new[arrays["node_config_ids"]]
        moved["node_config_ids"] = np.sort(ids)
        moved["node_config_feat"] = arrays["node_config_feat"][:, np.argsort(ids)]
    return arrays | moved


def copy_of(data, tmp_path):
    return shutil.copytree(data, tmp_path / "data")
