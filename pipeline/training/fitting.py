"""Building and fitting a network: for training, fine-tuning, compression and the benchmarks."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils import clip_grad_norm_
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, LRScheduler, SequentialLR

from pipeline.features.example import Example
from pipeline.features.moments import pool_moments, sample_columns
from pipeline.models.device import Resources, has_bfloat16
from pipeline.models.network import Boosted, Inputs, Network
from pipeline.models.registry import ModelSpec, resolve_auto_settings
from pipeline.models.serialization import StorableNetwork
from pipeline.support.errors import InputError
from pipeline.support.progress import log, track
from pipeline.training.batches import Batches, TrainingGraph, sample_configs
from pipeline.training.checkpoints import load_checkpoint, save_checkpoint
from pipeline.training.losses import Objective, ranking_objective
from pipeline.training.monitoring import History, Validation
from pipeline.training.muon import Muon
from pipeline.training.settings import Recipe, TrainSettings


def build_network(
    model: dict[str, Any],
    graphs: Sequence[TrainingGraph],
    seed: int,
    device: torch.device,
    collection: str | None = None,
) -> StorableNetwork:
    """Build an untrained network of that `model` section, with its scalers fitted to the graphs."""
    moments = pool_moments(graph.moments() for graph in graphs)
    example = graphs[0].load().example
    inputs = Inputs(
        kind=example.kind,
        features=example.features,
        node_width=example.node_columns.shape[1],
        config_columns=sample_columns(example).names,
        collection=collection,
    )
    spec = ModelSpec(resolve_auto_settings(model, example.kind, len(graphs)), inputs)
    torch.manual_seed(seed)
    network = spec.build().to(device)
    network.fit_scalers(moments)
    return StorableNetwork(spec, network)


def fit_network(
    network: Network[Any],
    graphs: Sequence[TrainingGraph],
    settings: TrainSettings,
    resources: Resources,
    *,
    name: str,
    steps: int,
    seed: int,
    objective: Objective | None = None,
    validation_graphs: Sequence[Callable[[], Example]] = (),
    checkpoint: Path | None = None,
    deadline: float = math.inf,
    after_step: Callable[[History], None] = lambda _: None,
) -> History:
    """Train the network in place, until its last step or until `time.time()` passes `deadline`."""
    kind = network.inputs.kind
    recipe = settings.recipe(kind)
    validation = Validation(validation_graphs, settings.validation)
    if kind == "layout":
        network.inputs.note_seen(np.concatenate([graph.signatures() for graph in graphs]))

    if isinstance(network, Boosted):  # one call of LightGBM, so it has no checkpoints
        history = _fit_trees(network, graphs, recipe, steps, seed, deadline)
        if validation_graphs:
            validation.record(network, history, resources.memory)
        after_step(history)
        return history

    objective = objective or ranking_objective(recipe)
    network.checkpointing = settings.checkpointing
    network.memory = resources.memory
    batches = Batches(graphs, network.collator(), kind, settings, seed, resources.memory, steps)
    optimizer = _make_optimizer(network, recipe)
    scheduler = rate_scheduler(optimizer, recipe, steps)
    history = load_checkpoint(checkpoint, network, scheduler) if checkpoint else History()
    first_step = len(history.losses)
    if first_step:
        log.info("  %s: resuming after step %d of %d", name, first_step, steps)
    saved_at = time.monotonic()

    network.train()
    for step in track(range(first_step, steps), name, steps - first_step, history.describe):
        if validation.has_stalled(history):
            log.info("  %s: stopped early, after step %d", name, step)
            break
        _reseed(network.device, seed, step)
        network.begin_step(step / steps)
        optimizer.zero_grad()
        loss = accumulate_gradients(network, batches, step, objective, settings.precision)
        gradient_norm = _regularise_and_clip(network, recipe)
        if not math.isfinite(loss + gradient_norm):
            raise InputError(
                f"{name}: the loss or its gradient is not finite at step {step + 1}, "
                f"so this network is not used. Lower train.{kind}.learning_rate."
            )
        optimizer.step()
        scheduler.step()

        history.losses.append(loss)
        _note_lack_of_memory(name, network, batches, history)
        if validation.is_due(step + 1, steps):
            validation.record(network, history, resources.memory)
        after_step(history)
        if checkpoint and time.monotonic() - saved_at >= resources.checkpoint_seconds:
            save_checkpoint(checkpoint, network, scheduler, history)
            saved_at = time.monotonic()
        if time.time() > deadline:
            history.out_of_time = step + 1 < steps
            break

    if history.best:
        network.load_state_dict(history.best)
    network.eval()
    return history


def _fit_trees(
    model: Boosted[Any],
    graphs: Sequence[TrainingGraph],
    recipe: Recipe,
    rounds: int,
    seed: int,
    deadline: float,
) -> History:
    rng = np.random.default_rng(seed)
    shuffled = [graphs[i] for i in rng.permutation(len(graphs))]
    examples = ((sample_configs(g.load(), recipe, rng).example, g.visits) for g in shuffled)
    losses = model.fit(
        examples,
        graph_count=len(graphs),
        rounds=rounds,
        learning_rate=recipe.learning_rate,
        top=recipe.top,
        seed=seed,
        seconds=deadline - time.time(),
    )
    return History(losses, out_of_time=len(losses) < rounds)


def _make_optimizer(network: Network[Any], recipe: Recipe) -> torch.optim.Optimizer:
    if recipe.optimizer == "muon":
        return Muon(network, recipe.learning_rate, recipe.weight_decay)
    return torch.optim.AdamW(
        network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )


def rate_scheduler(optimizer: torch.optim.Optimizer, recipe: Recipe, steps: int) -> LRScheduler:
    """The learning rate rises linearly in the warm-up, and then follows a cosine down to 0."""
    warmup = math.ceil(recipe.warmup * steps)
    rise = LinearLR(optimizer, 1 / max(warmup, 1), total_iters=max(warmup - 1, 1))
    if not recipe.cosine:
        return rise
    fall = CosineAnnealingLR(optimizer, max(steps - warmup, 1))
    return SequentialLR(optimizer, [rise, fall], [warmup])


def _reseed(device: torch.device, seed: int, step: int) -> None:
    """Give each step its own random numbers, so that a resumed run draws the same ones."""
    number = np.random.SeedSequence([seed, step]).generate_state(1).item()
    # torch.manual_seed is slow, since it records a traceback for each kind of device that it lacks.
    torch.default_generator.manual_seed(number)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(number)


def accumulate_gradients(
    network: Network[Any], batches: Batches, step: int, objective: Objective, precision: str
) -> float:
    """Backpropagate the mean loss of one step's graphs, a batch at a time, and return that loss."""
    in_bfloat16 = _uses_bfloat16(network, precision)
    share_per_graph = 1 / batches.graphs_per_step
    total = 0.0
    for batch, lists in batches.draw(step):
        # Its cache would keep weights cast under no_grad, which then get no gradient in torch 2.6.
        with torch.autocast(network.device.type, torch.bfloat16, in_bfloat16, cache_enabled=False):
            scores = network(batch).double()  # (configs,)
        by_graph = scores.index_select(0, lists.index.flatten()).view_as(lists.index)
        loss = objective(by_graph, lists).sum() * share_per_graph
        loss.backward()
        total += loss.item()
    return total


def _uses_bfloat16(network: Network[Any], precision: str) -> bool:
    if precision == "auto":
        return network.gains_from_bfloat16 and has_bfloat16(network.device)
    return precision == "bfloat16"


def _regularise_and_clip(network: Network[Any], recipe: Recipe) -> float:
    """Add the L2 penalty's gradient, clip the gradients, and return their norm before that."""
    parameters = list(network.parameters())
    if recipe.l2:
        for parameter in parameters:
            if parameter.ndim == 2 and parameter.grad is not None:
                (recipe.l2 * parameter.square().sum()).backward()
    groups = [[parameter] for parameter in parameters] if recipe.clip_each else [parameters]
    return float(sum(clip_grad_norm_(group, recipe.clip, foreach=True) for group in groups))


def _note_lack_of_memory(
    name: str, network: Network[Any], batches: Batches, history: History
) -> None:
    """Warn once if the memory budget has changed what the network learns, and record that."""
    if history.cut_by_memory <= network.memory:
        return
    if batches.cut_to:
        effect = f"a graph gets {batches.cut_to} configs a step, and not {batches.recipe.configs},"
    elif network.short_of_memory:
        effect = "its table forgets the oldest configs"
    else:
        return
    history.cut_by_memory = network.memory
    history.cut_with_checkpointing = network.checkpointing
    message = "%s: %s to fit in memory_mb=%d. Raise that to train it in full."
    log.warning(message, name, effect, network.memory / 2**20)
