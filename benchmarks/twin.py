"""The built-in models again, over a handful of functions that each peer library supplies."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any
NO_LABEL = -100


def dense_inputs(kind: str, batch: Any) -> list[np.ndarray]:
    """A batch as other libraries take it: sentences are padded to the longest, and the labels come last."""
    if kind != "transformer":
        return [batch[0], np.where(batch.weight, batch[1], NO_LABEL)]

    def padded(side: Any, values: np.ndarray, fill: int) -> np.ndarray:
        real = side.stop > side.start
        rows = np.cumsum(side.positions[real] == 0) - 1
        table = np.full((rows[-1] + 1, side.positions.max() + 1), fill)
        table[rows, side.positions[real]] = values[real]
        return table

    source, target = padded(batch.source, batch.source.ids, -1), padded(batch.target, batch.target.ids, 0)
    return [
        source.clip(0),
        (source >= 0)[:, None, None],
        target,
        padded(batch.target, batch.labels, NO_LABEL),
    ]


class Twin(ABC):
    """`loss(*dense_inputs(...))` is what `model.loss(batch)` is, for the same weights."""

    def __init__(self, model: Any, convert: Callable[[np.ndarray], Array]) -> None:
        self.kind, self.config, self.training = model.name, model.config, True
        self.weights = {name: convert(p.numpy()) for name, p in model.named_parameters()}
        if self.kind != "mlp" and "positions.table.weight" not in self.weights:
            self.waves = convert(model.positions.table.numpy())

    @abstractmethod
    def linear(self, name: str, x: Array) -> Array: ...

    @abstractmethod
    def norm(self, name: str, x: Array) -> Array: ...

    @abstractmethod
    def rows(self, name: str, ids: Array) -> Array: ...

    @abstractmethod
    def activation(self, x: Array) -> Array: ...

    @abstractmethod
    def dropout(self, x: Array, rate: float) -> Array: ...

    @abstractmethod
    def split(self, x: Array, parts: int) -> list[Array]: ...

    @abstractmethod
    def attention(self, q: Array, k: Array, v: Array, seen: Array | None) -> Array:
        """On `[batch, heads, positions, width]`; causal if nothing says which keys are `seen`."""

    @abstractmethod
    def cross_entropy(self, logits: Array, labels: Array) -> Array: ...

    def loss(self, *inputs: Array) -> Array:
        """The mean cross-entropy."""
        *given, labels = inputs
        jobs: dict[str, Callable[..., Array]] = {"mlp": self._classify, "transformer": self._translate}
        logits = jobs.get(self.kind, self._predict)(*given)
        return self.cross_entropy(logits.reshape(-1, logits.shape[-1]), labels.reshape(-1))

    def _classify(self, x: Array) -> Array:
        for number in range(len(self.config.hidden)):
            x = self.activation(self.linear(f"layers.{number}", x))
        return self.linear("head", x)

    def _predict(self, ids: Array) -> Array:
        x = self._stack("decoder", self.config.blocks, self._embed("embedding", ids))
        return self.linear("embedding" if self.config.tie_embeddings else "head", x)

    def _translate(self, source: Array, seen: Array, target: Array) -> Array:
        sharing = self.config.share_embeddings
        x = self._embed("target_embedding" if sharing == "all" else "source_embedding", source)
        memory = self._stack("encoder", self.config.encoder_blocks, x, seen)
        x = self._embed("target_embedding", target)
        x = self._stack("decoder", self.config.decoder_blocks, x, None, (seen, memory))
        return self.linear("head" if sharing == "none" else "target_embedding", x)

    def _embed(self, name: str, ids: Array) -> Array:
        x, length = self.rows(name, ids), ids.shape[1]
        if "positions.table.weight" in self.weights:
            x = x + self.weights["positions.table.weight"][:length]
        else:
            x = x * math.sqrt(self.config.width) + self.waves[:length]
        return self.dropout(x, self.config.embedding_rate)

    def _attend(self, name: str, x: Array, seen: Array | None, memory: Array = None) -> Array:
        if memory is None:
            parts = self.split(self.linear(f"{name}.qkv", x), 3)
        else:
            parts = [self.linear(f"{name}.q", x), *self.split(self.linear(f"{name}.kv", memory), 2)]
        q, k, v = (part.reshape(*part.shape[:2], self.config.heads, -1).swapaxes(1, 2) for part in parts)
        return self.linear(f"{name}.out", self.attention(q, k, v, seen).swapaxes(1, 2).reshape(x.shape))

    def _feed(self, name: str, x: Array) -> Array:
        return self.linear(f"{name}.down", self.activation(self.linear(f"{name}.up", x)))

    def _residual(self, name: str, x: Array, layer: Callable[..., Array], *more: Array) -> Array:
        before = self.norm(f"{name}_norm", x) if self.config.pre_norm else x
        x = x + self.dropout(layer(name, before, *more), self.config.dropout)
        return x if self.config.pre_norm else self.norm(f"{name}_norm", x)

    def _stack(self, name: str, depth: int, x: Array, seen: Array = None, cross: Any = None) -> Array:
        for block in (f"{name}.blocks.{number}" for number in range(depth)):
            x = self._residual(f"{block}.attention", x, self._attend, seen)
            if cross:
                x = self._residual(f"{block}.cross", x, self._attend, *cross)
            x = self._residual(f"{block}.feed_forward", x, self._feed)
        return self.norm(f"{name}.norm", x) if self.config.pre_norm else x

    def require_equal(self, theirs: float, model: Any, batch: Any) -> None:
        """A benchmark of two different models would mean nothing."""
        ours = model.eval().loss(batch).item()
        model.train()
        if not math.isclose(ours, theirs, rel_tol=1e-4):
            raise SystemExit(f"the models differ: our loss is {ours}, and {type(self).__name__}'s {theirs}")
