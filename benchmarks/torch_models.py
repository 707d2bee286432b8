"""The built-in models in PyTorch, as its users write them, on a copy of a glassgrad model's weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

ACTIVATIONS: dict[str, Callable[..., torch.Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}


class Twin:
    """`loss(*inputs(batch))` is what `model.loss(batch)` is, with fused attention and padded sentences."""

    def __init__(self, model: Any) -> None:
        self.kind, self.config, self.training = model.name, model.config, True
        self.weights = {
            name: torch.tensor(p.numpy(), requires_grad=True) for name, p in model.named_parameters()
        }
        if getattr(self.config, "positions", "sinusoidal") == "sinusoidal" and self.kind != "mlp":
            self.waves = torch.tensor(model.positions.table.numpy())

    def inputs(self, batch: Any) -> list[torch.Tensor]:
        """A batch as PyTorch takes it. Sentences are padded to the longest, with -100 for no label."""
        if self.kind != "transformer":
            return [torch.tensor(batch[0]), torch.tensor(np.where(batch.weight, batch[1], -100)).long()]
        sources, targets = (
            [
                slice(a, a + np.count_nonzero((side.start == a) & (side.stop > a)))
                for a in np.unique(side.start)
            ]
            for side in (batch.source, batch.target)
        )

        def padded(values: np.ndarray, sentences: list[slice], fill: int) -> torch.Tensor:
            rows = [torch.tensor(values[sentence]).long() for sentence in sentences]
            return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=fill)

        source = padded(batch.source.ids, sources, -1)
        seen = (source >= 0)[:, None, None]
        return [
            source.clamp(min=0),
            seen,
            padded(batch.target.ids, targets, 0),
            padded(batch.labels, targets, -100),
        ]

    def loss(self, *inputs: torch.Tensor) -> torch.Tensor:
        """The mean cross-entropy."""
        *given, labels = inputs
        logits = {"mlp": self.classify, "transformer": self.translate}.get(self.kind, self.predict)(*given)
        smoothing = self.config.label_smoothing * self.training
        return F.cross_entropy(logits.flatten(0, -2), labels.flatten(), label_smoothing=smoothing)

    def classify(self, x: torch.Tensor) -> torch.Tensor:
        *hidden, head = (name.removesuffix(".weight") for name in self.weights if name.endswith(".weight"))
        for name in hidden:
            x = ACTIVATIONS[self.config.activation](self.linear(name, x))
        return self.linear(head, x)

    def predict(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.stack("decoder", self.config.blocks, self.embed("embedding", ids), causal=True)
        return self.linear("embedding" if self.config.tie_embeddings else "head", x)

    def translate(self, source: torch.Tensor, seen: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        sharing = self.config.share_embeddings
        x = self.embed("target_embedding" if sharing == "all" else "source_embedding", source)
        memory = self.stack("encoder", self.config.encoder_blocks, x, seen=seen)
        x = self.stack(
            "decoder", self.config.decoder_blocks, self.embed("target_embedding", target), True, seen, memory
        )
        return self.linear("head" if sharing == "none" else "target_embedding", x)

    def linear(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return F.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        weight = self.weights[f"{name}.weight"]
        return F.layer_norm(x, weight.shape, weight, self.weights.get(f"{name}.bias"), self.config.norm_eps)

    def embed(self, name: str, ids: torch.Tensor) -> torch.Tensor:
        x, length = F.embedding(ids, self.weights[f"{name}.weight"]), ids.shape[1]
        if "positions.table.weight" in self.weights:
            x = x + self.weights["positions.table.weight"][:length]
        else:
            x = x * math.sqrt(self.config.width) + self.waves[:length]
        return F.dropout(x, self.config.embedding_rate, self.training)

    def attend(self, name: str, x: torch.Tensor, memory: Any, seen: Any, causal: bool) -> torch.Tensor:
        if memory is None:
            parts = self.linear(f"{name}.qkv", x).chunk(3, -1)
        else:
            parts = (self.linear(f"{name}.q", x), *self.linear(f"{name}.kv", memory).chunk(2, -1))
        q, k, v = (part.unflatten(-1, (self.config.heads, -1)).transpose(1, 2) for part in parts)
        rate = self.config.attention_rate * self.training
        mixed = F.scaled_dot_product_attention(q, k, v, None if causal else seen, rate, is_causal=causal)
        return self.linear(f"{name}.out", mixed.transpose(1, 2).flatten(2))

    def feed(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return self.linear(f"{name}.down", ACTIVATIONS[self.config.activation](self.linear(f"{name}.up", x)))

    def residual(self, name: str, x: torch.Tensor, layer: Callable[..., Any], *more: Any) -> torch.Tensor:
        before = self.norm(f"{name}_norm", x) if self.config.pre_norm else x
        x = x + F.dropout(layer(name, before, *more), self.config.dropout, self.training)
        return x if self.config.pre_norm else self.norm(f"{name}_norm", x)

    def stack(
        self,
        name: str,
        depth: int,
        x: torch.Tensor,
        causal: bool = False,
        seen: Any = None,
        memory: Any = None,
    ) -> torch.Tensor:
        for block in (f"{name}.blocks.{number}" for number in range(depth)):
            x = self.residual(f"{block}.attention", x, self.attend, None, seen, causal)
            if memory is not None:
                x = self.residual(f"{block}.cross", x, self.attend, memory, seen, False)
            x = self.residual(f"{block}.feed_forward", x, self.feed)
        return self.norm(f"{name}.norm", x) if self.config.pre_norm else x
