"""The training loop, for every model and for compression."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.errors import InputError
from pipeline.models.network import Network
from pipeline.progress import log, track
from pipeline.training.batches import Batches, Course
from pipeline.training.checkpoint import load_checkpoint, save_checkpoint
from pipeline.training.losses import Objective, ranking_objective
from pipeline.training.options import Recipe, TrainSettings


@dataclass(frozen=True)
class Job:
    name: str
    options: TrainSettings
    steps: int
    seed: int
    memory: float  # bytes for one batch; half as much again may hold graphs and plans
    checkpoint: Path | None = None
    checkpoint_seconds: float = 60


def fit(
    network: Network[Any], course: Course, job: Job, objective: Objective | None = None
) -> list[float]:
    """Train `network` in place, and return each step's loss."""
    options = job.options
    recipe = options.recipe(network.inputs.kind)
    objective = objective or ranking_objective(recipe)
    batches = Batches(course, network, recipe, job.seed, job.memory, job.steps * options.accumulate)
    optimizer = torch.optim.AdamW(
        network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    losses = load_checkpoint(job.checkpoint, network, optimizer) if job.checkpoint else []
    if losses:
        log.info("  %s: resuming after step %d of %d", job.name, len(losses), job.steps)
    network.checkpointing = options.checkpointing
    network.train()
    saved = time.monotonic()

    for step in track(range(len(losses), job.steps), job.name, job.steps - len(losses)):
        torch.manual_seed(np.random.SeedSequence([job.seed, step]).generate_state(1).item())
        network.begin_step(step / job.steps)
        optimizer.param_groups[0]["lr"] = learning_rate(recipe, step, job.steps)
        optimizer.zero_grad()
        loss = sum(
            _backward(network, batches.draw(step * options.accumulate + part), objective, options)
            for part in range(options.accumulate)
        )
        norm = torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.clip, foreach=True)
        if not math.isfinite(loss + float(norm)):
            raise InputError(
                f"{job.name}: the loss or its gradient is not finite at step {step + 1}, so this "
                f"network is not used. Lower train.{network.inputs.kind}.learning_rate."
            )
        optimizer.step()
        losses.append(loss)
        if job.checkpoint and time.monotonic() - saved >= job.checkpoint_seconds:
            save_checkpoint(job.checkpoint, network, optimizer, losses)
            saved = time.monotonic()
    network.eval()
    return losses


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
