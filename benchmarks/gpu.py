"""A training step on a GPU, beside one core: its time, its memory, and its gradient's error."""

import time
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import (
    UNBOUNDED,
    Bench,
    as_training_graphs,
    build_example,
    compose_config,
    label,
    print_table,
    train_network,
)
from pipeline.features.example import Example
from pipeline.formats.npz import read_npz
from pipeline.models.device import choose_device
from pipeline.models.network import Network
from pipeline.models.serialization import StorableNetwork, from_bytes, to_bytes
from pipeline.training.batches import Batches
from pipeline.training.fitting import accumulate_gradients
from pipeline.training.losses import ranking_objective
from pipeline.workflows.config import RunConfig

_CPU_STEPS = {"shared": 30, "tgraph": 2, "baseline": 4}
_MORE_STEPS_ON_GPU = 5


def main(bench: Bench) -> None:
    name = torch.cuda.get_device_name(choose_device("cuda"))
    header = ["graph", "model", "device", "precision", "ms per step", "GPU MB", "gradient error, %"]
    print_table(f"One {name}, with torch {torch.__version__}.", header, _measure_all(bench))


def _measure_all(bench: Bench) -> Iterator[list[object]]:
    for file, model in product(bench.largest_by_source(), _CPU_STEPS):
        on_cpu = _configure(model, "cpu", "float32")
        examples = [build_example(read_npz(file.path), on_cpu)]
        gpu_steps = _MORE_STEPS_ON_GPU * _CPU_STEPS[model]
        # Rounding matters most to the small gradients of a network that has been trained.
        trained = train_network(examples, _configure(model, "cuda", "float32"), gpu_steps)

        storable = _copy_to_device(trained, on_cpu)
        exact = _compute_gradient(storable.network, examples, on_cpu)
        milliseconds = _time_step(storable, examples, on_cpu, _CPU_STEPS[model])
        yield [label(file), model, "one core", "float32", milliseconds, "", ""]

        for precision in ("float32", "bfloat16"):
            on_gpu = _configure(model, "cuda", precision)
            storable = _copy_to_device(trained, on_gpu)
            gradient = _compute_gradient(storable.network, examples, on_gpu)
            error = float((gradient - exact).norm() / exact.norm())
            torch.cuda.reset_peak_memory_stats()
            milliseconds = _time_step(storable, examples, on_gpu, gpu_steps)
            megabytes = torch.cuda.max_memory_allocated() / 1e6
            yield [label(file), model, "GPU", precision, milliseconds, megabytes, 100 * error]


def _configure(model: str, device: str, precision: str) -> RunConfig:
    chosen = f"model={model}", f"device={device}", f"train.precision={precision}"
    return compose_config(*chosen, UNBOUNDED)


def _copy_to_device(storable: StorableNetwork, config: RunConfig) -> StorableNetwork:
    return from_bytes(to_bytes(storable), config.resources.claim())


def _time_step(
    storable: StorableNetwork, examples: Sequence[Example], config: RunConfig, steps: int
) -> float:
    """Return a step's milliseconds. Each step reads its loss, and so waits for the GPU."""
    began = time.perf_counter()
    train_network(examples, config, steps, storable)
    return 1000 * (time.perf_counter() - began) / steps


def _compute_gradient(
    network: Network[Any], examples: Sequence[Example], config: RunConfig
) -> Tensor:
    """Return the first step's gradient, flat and on the CPU, without dropout."""
    settings = config.train
    graphs = as_training_graphs(examples)
    memory = config.resources.memory
    batches = Batches(graphs, network.collator(), "layout", settings, config.seed, memory, steps=1)
    network.eval()
    network.zero_grad()
    accumulate_gradients(
        network, batches, 0, ranking_objective(settings.layout), settings.precision
    )
    gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
    return torch.cat([gradient.flatten() for gradient in gradients]).cpu()
