"""A training step in JAX with Optax: one jitted function, which updates its state in place."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from twin import NO_LABEL, Array, Twin, dense_inputs


class JaxTwin(Twin):
    """The models in `jax.numpy`. `key` is this step's source of dropout masks."""

    key: Array

    def linear(self, name: str, x: Array) -> Array:
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def norm(self, name: str, x: Array) -> Array:
        normal = jax.nn.standardize(x, epsilon=self.config.norm_eps)
        return normal * self.weights[f"{name}.weight"] + self.weights.get(f"{name}.bias", 0)

    def rows(self, name: str, ids: Array) -> Array:
        return self.weights[f"{name}.weight"][ids]

    def activation(self, x: Array) -> Array:
        name = self.config.activation
        return jax.nn.gelu(x, approximate=name == "gelu_tanh") if "gelu" in name else getattr(jax.nn, name)(x)

    def dropout(self, x: Array, rate: float) -> Array:
        if not (rate and self.training):
            return x
        self.key, key = jax.random.split(self.key)
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)

    def split(self, x: Array, parts: int) -> list[Array]:
        return list(jnp.split(x, parts, -1))

    def attention(self, q: Array, k: Array, v: Array, seen: Array | None) -> Array:
        seen = jnp.tri(q.shape[2], dtype=bool) if seen is None else seen
        weights = jax.nn.softmax(jnp.where(seen, q @ k.mT * q.shape[-1] ** -0.5, -1e30))
        return self.dropout(weights, self.config.attention_rate) @ v

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels.clip(0))
        if smoothing := self.config.label_smoothing * self.training:
            losses = (1 - smoothing) * losses - smoothing * jax.nn.log_softmax(logits).mean(-1)
        return losses.mean(where=labels != NO_LABEL)


def jax_step(model: Any, settings: Any, batches: list[Any]) -> Callable[[], object]:
    """A function that takes one step, on each batch in turn."""
    twin, optim = JaxTwin(model, jnp.asarray), settings.optim
    inputs = [[jnp.asarray(x) for x in dense_inputs(model.name, batch)] for batch in batches]
    twin.training = False
    twin.require_equal(float(jax.jit(twin.loss)(*inputs[0])), model, batches[0])
    twin.training = True
    clipping = [optax.clip_by_global_norm(settings.train.clip)] if settings.train.clip else []
    optimiser = optax.chain(*clipping, optax.adamw(optim.lr, *optim.betas, weight_decay=optim.weight_decay))
    state, turns = (twin.weights, optimiser.init(twin.weights), jax.random.key(0)), itertools.cycle(inputs)

    def loss(weights: Any, key: Array, batch: list[Array]) -> Array:
        twin.weights, twin.key = weights, key
        return twin.loss(*batch)

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state: Any, batch: list[Array]) -> Any:
        weights, moments, key = state
        key, own = jax.random.split(key)
        changes, moments = optimiser.update(jax.grad(loss)(weights, own, batch), moments, weights)
        return optax.apply_updates(weights, changes), moments, key

    def step() -> None:
        nonlocal state
        state = jax.block_until_ready(update(state, next(turns)))

    return step
