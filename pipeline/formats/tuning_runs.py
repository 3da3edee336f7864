"""The measured runs of a ModuleTuningData protobuf, as the published arrays of configs."""

from typing import Any

import numpy as np

from pipeline.formats.hlo import Module, list_features
from pipeline.formats.npz_schema import Arrays
from pipeline.graph import columns
from pipeline.graph.configs import LAYOUT_WIDTH, SLOTS, TILE_WIDTH
from pipeline.graph.ties import layout_values
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError


def convert_layout_runs(tuning: Any, module: Module) -> Arrays:
    runs = [
        run
        for run in tuning.runs
        if run.HasField("module_config") and run.HasField("profile") and not run.error
    ]
    if not any(run.is_default for run in runs):  # as the official extractor has it
        runs = []
    sites = np.array(tuning.config_index_to_node, np.uint64).astype(np.int64)
    if any(len(run.module_config.layout_config.nodes) != len(sites) for run in runs):
        raise InputError(f"a run does not configure the module's {len(sites)} configurable nodes")
    layouts = np.empty((len(runs), len(sites), LAYOUT_WIDTH), np.int8)
    for row, run in enumerate(runs):
        layouts[row] = _layouts_of_run(run)
    return {
        "node_config_ids": sites,
        "node_config_feat": layouts,
        "config_runtime": np.array([run.profile.compute_time_ns for run in runs], np.int64),
        "node_splits": module.splits(),
    }


def _layouts_of_run(run: Any) -> Ints:
    """Return one config's (sites, LAYOUT_WIDTH) values, with -1 as the filler."""
    nodes = run.module_config.layout_config.nodes
    slots = np.full((len(nodes), SLOTS, columns.MAX_RANK), -1)
    for site, node in enumerate(nodes):
        for slot, tensor in enumerate(node.tensors[:SLOTS]):
            slots[site, slot, : len(tensor.dims)] = tensor.dims[: columns.MAX_RANK]
    return layout_values(slots).reshape(len(nodes), LAYOUT_WIDTH)


def convert_tile_runs(tuning: Any) -> Arrays:
    runs = [run for run in tuning.runs if not run.error and run.profile.compute_time_ns > 1]
    default_runtime = next((run.profile.compute_time_ns for run in runs if run.is_default), None)
    if default_runtime is None or len(tuning.runs) < 2:
        runs = []
    features = []
    for run in runs:
        sizes = run.op_config.tile_size_config
        for bounds in (sizes.kernel_bounds, sizes.output_bounds, sizes.input_bounds):
            features.append(list_features(bounds, 6) if bounds else [0.0] * 8)
    return {
        "config_feat": np.array(features, np.float32).reshape(-1, TILE_WIDTH),
        "config_runtime": np.array([run.profile.compute_time_ns for run in runs], np.int64),
        "config_runtime_normalizers": np.full(len(runs), default_runtime or 1, np.int64),
    }
