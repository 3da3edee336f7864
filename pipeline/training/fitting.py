"""Building and fitting a network: for training, fine-tuning, compression and the benchmarks."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.errors import InputError
from pipeline.features.featurizer import FeatureSettings
from pipeline.features.moments import moments_of, pooled, sample_columns
from pipeline.models.network import Inputs, Network
from pipeline.models.registry import Blueprint
from pipeline.models.resources import Resources
from pipeline.models.weights import StorableNetwork
from pipeline.progress import log, track
from pipeline.training.batches import Batches
from pipeline.training.checkpoint import load_checkpoint, save_checkpoint
from pipeline.training.graphs import TrainingGraph
from pipeline.training.losses import Objective, ranking_objective
from pipeline.training.options import Recipe, TrainSettings


@dataclass(frozen=True)
class NewNetwork:
    """A network to build. The graphs that it is fitted on give its input widths and scalers."""

    model: dict[str, Any]
    features: FeatureSettings
    collection: str | None = None


@dataclass(frozen=True)
class Schedule:
    name: str
    options: TrainSettings
    steps: int
    seed: int
    checkpoint: Path | None = None


@dataclass(frozen=True)
class FittedNetwork:
    result: StorableNetwork
    losses: list[float]  # by step
    short_of_memory: bool  # some steps saw fewer configs than the recipe asks for


def fit_network(
    start: NewNetwork | StorableNetwork,
    graphs: Sequence[TrainingGraph],
    schedule: Schedule,
    resources: Resources,
    objective: Objective | None = None,
) -> FittedNetwork:
    """Build a network and train it, or train an existing one further, in place."""
    if isinstance(start, NewNetwork):
        start = _build(start, graphs, schedule.seed, resources.claim())
    network, options, kind = start.network, schedule.options, start.network.inputs.kind
    recipe = options.recipe(kind)
    objective = objective or ranking_objective(recipe)
    network.checkpointing = options.checkpointing
    draws = schedule.steps * options.accumulate
    batches = Batches(
        graphs, network.collator(), kind, recipe, schedule.seed, resources.memory, draws
    )
    optimizer = torch.optim.AdamW(
        network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    losses = load_checkpoint(schedule.checkpoint, network, optimizer) if schedule.checkpoint else []
    if losses:
        log.info("  %s: resuming after step %d of %d", schedule.name, len(losses), schedule.steps)
    network.train()
    saved = time.monotonic()

    for step in track(
        range(len(losses), schedule.steps), schedule.name, schedule.steps - len(losses)
    ):
        torch.manual_seed(np.random.SeedSequence([schedule.seed, step]).generate_state(1).item())
        network.begin_step(step / schedule.steps)
        optimizer.param_groups[0]["lr"] = learning_rate(recipe, step, schedule.steps)
        optimizer.zero_grad()
        loss = sum(
            _backward(network, batches.draw(step * options.accumulate + part), objective, options)
            for part in range(options.accumulate)
        )
        norm = torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.clip, foreach=True)
        if not math.isfinite(loss + float(norm)):
            raise InputError(
                f"{schedule.name}: the loss or its gradient is not finite at step {step + 1}, "
                f"so this network is not used. Lower train.{kind}.learning_rate."
            )
        optimizer.step()
        losses.append(loss)
        if schedule.checkpoint and time.monotonic() - saved >= resources.checkpoint_seconds:
            save_checkpoint(schedule.checkpoint, network, optimizer, losses)
            saved = time.monotonic()
    network.eval()
    return FittedNetwork(start, losses, batches.were_cut)


def _build(
    new: NewNetwork, graphs: Sequence[TrainingGraph], seed: int, device: torch.device
) -> StorableNetwork:
    first = graphs[0].load().example
    names = sample_columns(first, new.features).names
    inputs = Inputs(first.kind, new.features, first.node_columns.shape[1], names, new.collection)
    blueprint = Blueprint(new.model, inputs)
    torch.manual_seed(seed)
    network = blueprint.build().to(device)
    network.fit_scalers(
        pooled(
            graph.moments() if graph.moments else moments_of(graph.load().example, new.features)
            for graph in graphs
        )
    )
    return StorableNetwork(blueprint, network)


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    """A linear warm-up, then a cosine down to 0."""
    warmup = math.ceil(recipe.warmup * steps)
    if step < warmup:
        return recipe.learning_rate * (step + 1) / warmup
    decay = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    return recipe.learning_rate * (decay if recipe.cosine else 1)


def _backward(
    network: Network[Any], batches: list[Any], objective: Objective, options: TrainSettings
) -> float:
    """Add one draw's part of the step's gradient. Every graph of the step weighs the same."""
    losses = []
    for batch, lists in batches:
        with torch.autocast(network.device.type, torch.bfloat16, _halved(network.device, options)):
            scores = network(batch)
        losses.append(objective(scores.double()[lists.index], lists))
    loss = torch.cat(losses).mean() / options.accumulate
    loss.backward()
    return loss.item()


def _halved(device: torch.device, options: TrainSettings) -> bool:
    if options.precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return options.precision == "bfloat16"
