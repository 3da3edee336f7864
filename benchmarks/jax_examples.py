"""Small JAX programs of the usual kinds, with random arguments, for `jax_programs` to tune."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_LEARNING_RATE = 0.01


class Program(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def build_programs(scale: int) -> dict[str, Program]:
    """Return the programs by name. `scale` multiplies their batches."""
    rng = np.random.default_rng(0)

    def data(batch: int, *shape: int) -> Array:
        return jnp.asarray(rng.normal(size=(scale * batch, *shape)), jnp.float32)

    def weight(*shape: int) -> Array:
        return jnp.asarray(rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1])), jnp.float32)

    heads = {name: weight(128, 128) for name in ("query", "key", "value", "output")}
    block = {"heads": heads, "mlp": [weight(128, 512), weight(512, 128)]}
    classifier = [weight(784, 256), weight(256, 256), weight(256, 10)]
    cell = {"input": weight(64, 384), "hidden": weight(128, 384)}
    stack = [jnp.stack([weight(*shape) for _ in range(4)]) for shape in [(96, 384), (384, 96)]]
    adapter = [weight(512, 8), weight(8, 512)]
    experts = [jnp.stack([weight(*shape) for _ in range(8)]) for shape in [(64, 128), (128, 64)]]
    kernels = [weight(3, 3, 3, 16), weight(3, 3, 16, 32)]
    return {
        "attention block": Program(_attend, (heads, data(4, 128, 128))),
        "MLP, training step": Program(
            partial(_train, _mlp), (classifier, data(128, 784), data(128, 10))
        ),
        "scanned GRU": Program(_gru, (cell, data(16, 32, 64))),
        "MLP, inference": Program(_mlp, (classifier, data(256, 784))),
        "transformer, training step": Program(
            partial(_train, _transformer), (block, data(2, 64, 128), data(2, 64, 128))
        ),
        "scanned layers with remat, training step": Program(
            partial(_train, _scan_layers), (stack, data(64, 96), data(64, 96))
        ),
        "low-rank adapter, training step": Program(
            partial(_train, partial(_adapt, weight(512, 512))),
            (adapter, data(256, 512), data(256, 512)),
        ),
        "mixture of experts": Program(_mix_experts, (weight(64, 8), experts, data(256, 64))),
        "CNN, training step": Program(
            partial(_train, _cnn), (kernels, data(8, 16, 16, 3), data(8, 32))
        ),
    }


def _train(model: Callable[[Any, Array], Array], weights: Any, x: Array, target: Array) -> Any:
    """Return the weights after one step of gradient descent on the squared error."""
    gradients = jax.grad(lambda weights: jnp.square(model(weights, x) - target).mean())(weights)
    return jax.tree.map(lambda old, gradient: old - _LEARNING_RATE * gradient, weights, gradients)


def _mlp(weights: list[Array], x: Array) -> Array:
    for weight in weights[:-1]:
        x = jax.nn.gelu(x @ weight)
    return x @ weights[-1]


def _attend(weights: dict[str, Array], x: Array) -> Array:
    batch, length, _ = x.shape
    query, key, value = (
        (x @ weights[name]).reshape(batch, length, 4, -1) for name in ("query", "key", "value")
    )
    logits = jnp.einsum("bqhd,bkhd->bhqk", query, key) / np.sqrt(query.shape[-1])
    mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(logits), value)
    return mixed.reshape(x.shape) @ weights["output"]


def _transformer(weights: dict[str, Any], x: Array) -> Array:
    x = x + _attend(weights["heads"], jax.nn.standardize(x))
    return x + _mlp(weights["mlp"], jax.nn.standardize(x))


def _gru(weights: dict[str, Array], x: Array) -> Array:
    def step(state: Array, token: Array) -> tuple[Array, None]:
        input_reset, input_update, input_new = jnp.split(token @ weights["input"], 3, axis=1)
        state_reset, state_update, state_new = jnp.split(state @ weights["hidden"], 3, axis=1)
        reset = jax.nn.sigmoid(input_reset + state_reset)
        update = jax.nn.sigmoid(input_update + state_update)
        return update * state + (1 - update) * jnp.tanh(input_new + reset * state_new), None

    initial = jnp.zeros((len(x), len(weights["hidden"])))
    state, _ = jax.lax.scan(step, initial, x.swapaxes(0, 1))
    return state


def _scan_layers(weights: list[Array], x: Array) -> Array:
    def layer(x: Array, layer_weights: list[Array]) -> tuple[Array, None]:
        return x + _mlp(layer_weights, x), None

    x, _ = jax.lax.scan(jax.checkpoint(layer), x, weights)
    return x


def _adapt(frozen: Array, adapter: list[Array], x: Array) -> Array:
    down, up = adapter
    return x @ frozen + x @ down @ up


def _mix_experts(router: Array, experts: list[Array], x: Array) -> Array:
    up, down = experts
    hidden = jax.nn.gelu(jnp.einsum("td,edh->teh", x, up))
    outputs = jnp.einsum("teh,ehd->ted", hidden, down)
    return jnp.einsum("te,ted->td", jax.nn.softmax(x @ router), outputs)


def _cnn(kernels: list[Array], x: Array) -> Array:
    for kernel in kernels:
        axes = ("NHWC", "HWIO", "NHWC")
        x = jax.nn.gelu(jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, axes))
    return x.mean(axis=(1, 2))
