"""Building and fitting a network: for training, fine-tuning, compression and the benchmarks."""

import hashlib
import io
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils import clip_grad_norm_
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, LRScheduler, SequentialLR

from pipeline.features.example import Example
from pipeline.features.moments import Moments, moments_of, pooled, sample_columns
from pipeline.models.device import Resources, has_bfloat16
from pipeline.models.network import Boosted, Boosting, Inputs, Network
from pipeline.models.registry import ModelSpec, resolved
from pipeline.models.serialization import StorableNetwork
from pipeline.support.errors import InputError
from pipeline.support.files import write_bytes
from pipeline.support.progress import log, track
from pipeline.training.batches import Batches, Lists, TrainingGraph, sampled
from pipeline.training.losses import Objective, ranking_objective
from pipeline.training.monitoring import History, Validation
from pipeline.training.muon import Muon
from pipeline.training.settings import Recipe, TrainSettings

_DIGEST_BYTES = 32


@dataclass(frozen=True)
class NewNetwork:
    """A network to build. The graphs that it is fitted on give its inputs and scalers."""

    model: dict[str, Any]
    collection: str | None = None


@dataclass(frozen=True)
class Schedule:
    name: str
    options: TrainSettings
    steps: int
    seed: int
    checkpoint: Path | None = None
    watched: Sequence[Callable[[], Example]] = ()  # graphs to follow the score on
    watcher: Callable[[History], None] = lambda _: None  # called after each step
    seconds: float | None = None  # after which it stops, but not before its first step


def fit_network(
    start: NewNetwork | StorableNetwork,
    graphs: Sequence[TrainingGraph],
    schedule: Schedule,
    resources: Resources,
    objective: Objective | None = None,
) -> tuple[StorableNetwork, History]:
    """Build a network and train it, or train an existing one further, in place."""
    deadline = time.monotonic() + (math.inf if schedule.seconds is None else schedule.seconds)
    moments = pooled(g.moments() if g.moments else moments_of(g.load().example) for g in graphs)
    if isinstance(start, NewNetwork):
        start = _build(start, graphs, moments, schedule.seed, resources.claim())
    network, options, kind = start.network, schedule.options, start.network.inputs.kind
    if kind == "layout":
        network.inputs.note_seen(moments.signatures)
    if isinstance(network, Boosted):
        return start, _boosted(network, graphs, schedule, deadline, resources.memory)
    recipe = options.recipe(kind)
    objective = objective or ranking_objective(recipe)
    network.checkpointing, network.memory = options.checkpointing, resources.memory
    batches = Batches(
        graphs, network.collator(), kind, options, schedule.seed, resources.memory, schedule.steps
    )
    parameters = list(network.parameters())
    rate, decay = recipe.learning_rate, recipe.weight_decay
    optimizer = (
        Muon(network, rate, decay)
        if recipe.optimizer == "muon"
        else torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=True)
    )
    scheduler, path = rate_scheduler(optimizer, recipe, schedule.steps), schedule.checkpoint
    history = load_checkpoint(path, network, scheduler) if path else History()
    if done := len(history.losses):
        log.info("  %s: resuming after step %d of %d", schedule.name, done, schedule.steps)
    validation = Validation(schedule.watched, options.validation)
    network.train()
    saved = time.monotonic()

    def note() -> str:
        return f", validation {[*history.scores.values()][-1]:.3f}" if history.scores else ""

    for step in track(range(done, schedule.steps), schedule.name, schedule.steps - done, note):
        if validation.has_stalled(history):
            log.info("  %s: stopped early, after step %d", schedule.name, step)
            break
        _reseed(network.device, schedule.seed, step)
        network.begin_step(step / schedule.steps)
        optimizer.zero_grad()
        loss = sum(
            _backward(network, *batch, objective, options, 1 / batches.per_step)
            for batch in batches.draw(step)
        )
        if not math.isfinite(loss + _finish_gradients(parameters, recipe)):
            raise InputError(
                f"{schedule.name}: the loss or its gradient is not finite at step {step + 1}, "
                f"so this network is not used. Lower train.{kind}.learning_rate."
            )
        optimizer.step()
        scheduler.step()
        history.losses.append(loss)
        if (batches.cut_to or network.short_of_memory) and history.cut_to > resources.memory:
            history.cut_to = resources.memory
            cut = f"a graph gets {batches.cut_to} configs a step, and not {recipe.configs},"
            log.warning(
                "%s: %s to fit in memory_mb=%d. Raise that to train it in full.",
                schedule.name,
                cut if batches.cut_to else "its table forgets the oldest configs",
                resources.memory / 2**20,
            )
        if validation.is_due(step + 1, schedule.steps):
            validation.record(network, history, resources.memory)
        schedule.watcher(history)
        if path and time.monotonic() - saved >= resources.checkpoint_seconds:
            save_checkpoint(path, network, scheduler, history)
            saved = time.monotonic()
        if time.monotonic() > deadline:
            history.out_of_time = step + 1 < schedule.steps
            break
    if history.best:
        network.load_state_dict(history.best)
    network.eval()
    return start, history


def _boosted(
    model: Boosted[Any],
    graphs: Sequence[TrainingGraph],
    schedule: Schedule,
    deadline: float,
    memory: float,
) -> History:
    """All its steps are one call of LightGBM, so it has no checkpoints and is validated once."""
    recipe, rng = schedule.options.recipe(model.inputs.kind), np.random.default_rng(schedule.seed)
    shuffled = (graphs[i] for i in rng.permutation(len(graphs)))
    examples = ((sampled(graph.load(), recipe, rng).example, graph.visits) for graph in shuffled)
    rates = recipe.learning_rate, recipe.top
    plan = Boosting(len(graphs), schedule.steps, *rates, schedule.seed, deadline - time.monotonic())
    history = History(model.fit(examples, plan))
    history.out_of_time = len(history.losses) < schedule.steps
    if schedule.watched:
        Validation(schedule.watched, schedule.options.validation).record(model, history, memory)
    schedule.watcher(history)
    return history


def _build(
    new: NewNetwork,
    graphs: Sequence[TrainingGraph],
    moments: Moments,
    seed: int,
    device: torch.device,
) -> StorableNetwork:
    first = graphs[0].load().example
    names = sample_columns(first).names
    width = first.node_columns.shape[1]
    inputs = Inputs(first.kind, first.features, width, names, new.collection)
    spec = ModelSpec(resolved(new.model, first.kind, len(graphs)), inputs)
    torch.manual_seed(seed)
    network = spec.build().to(device)
    network.fit_scalers(moments)
    return StorableNetwork(spec, network)


def rate_scheduler(optimizer: torch.optim.Optimizer, recipe: Recipe, steps: int) -> LRScheduler:
    """A linear warm-up, then a cosine down to 0."""
    warmup = math.ceil(recipe.warmup * steps)
    rise = LinearLR(optimizer, 1 / max(warmup, 1), total_iters=max(warmup - 1, 1))
    if not recipe.cosine:
        return rise
    fall = CosineAnnealingLR(optimizer, max(steps - warmup, 1))
    return SequentialLR(optimizer, [rise, fall], [warmup])


def _reseed(device: torch.device, seed: int, step: int) -> None:
    """Not by `torch.manual_seed`, which records a traceback for each kind of device it lacks."""
    number = np.random.SeedSequence([seed, step]).generate_state(1).item()
    torch.default_generator.manual_seed(number)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(number)


def _backward(
    network: Network[Any],
    batch: Any,
    lists: Lists,
    objective: Objective,
    options: TrainSettings,
    share: float,
) -> float:
    """Add one batch's part of the step's gradient. Each of its graphs has that `share` of it."""
    device = network.device
    with torch.autocast(device.type, torch.bfloat16, _in_bfloat16(network, options)):
        scores = network(batch).double()
    listed = scores.index_select(0, lists.index.flatten()).view_as(lists.index)
    loss = objective(listed, lists).sum() * share
    loss.backward()
    return loss.item()


def _finish_gradients(parameters: Sequence[torch.Tensor], recipe: Recipe) -> float:
    """Add the L2 penalty's, and clip them. The result is finite if they all are."""
    if recipe.l2:
        for matrix in (each for each in parameters if each.ndim == 2 and each.grad is not None):
            (recipe.l2 * matrix.square().sum()).backward()
    groups = [[each] for each in parameters] if recipe.clip_each else [parameters]
    return float(sum(clip_grad_norm_(group, recipe.clip, foreach=True) for group in groups))


def _in_bfloat16(network: Network[Any], options: TrainSettings) -> bool:
    if options.precision == "auto":
        gains = network.device.type == "cuda" or network.gains_from_bfloat16_on_cpu
        return gains and has_bfloat16(network.device)
    return options.precision == "bfloat16"


def save_checkpoint(
    path: Path, network: Network[Any], scheduler: LRScheduler, history: History
) -> None:
    buffer = io.BytesIO()
    states = [each.state_dict() for each in (network, scheduler.optimizer, scheduler)]
    torch.save([*states, network.training_state(), vars(history)], buffer)
    write_bytes(path, hashlib.sha256(buffer.getvalue()).digest() + buffer.getvalue())


def load_checkpoint(path: Path, network: Network[Any], scheduler: LRScheduler) -> History:
    """Restore the network and optimizer if there is a whole checkpoint; return its history."""
    if not path.exists():
        return History()
    content = path.read_bytes()
    digest, saved = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    if hashlib.sha256(saved).digest() != digest:
        log.warning("the checkpoint %s is damaged; training starts again", path)
        return History()
    weights, moments, rates, extra, history = torch.load(
        io.BytesIO(saved), network.device, weights_only=True
    )
    if history["cut_to"] < network.memory:
        log.info("  %s was trained in less memory, so training starts again", path.name)
        return History()
    network.load_state_dict(weights)
    network.load_training_state(extra)
    scheduler.optimizer.load_state_dict(moments)
    scheduler.load_state_dict(rates)
    return History(**history)
