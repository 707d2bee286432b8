"""A training step in PyTorch, with its fused attention and fused optimiser."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F
from twin import Array, Twin, dense_inputs


class TorchTwin(Twin):
    """The models as PyTorch's users write them."""

    def linear(self, name: str, x: Array) -> Array:
        return F.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def norm(self, name: str, x: Array) -> Array:
        weight = self.weights[f"{name}.weight"]
        return F.layer_norm(x, weight.shape, weight, self.weights.get(f"{name}.bias"), self.config.norm_eps)

    def rows(self, name: str, ids: Array) -> Array:
        return F.embedding(ids, self.weights[f"{name}.weight"])

    def activation(self, x: Array) -> Array:
        name = self.config.activation
        return F.gelu(x, approximate="tanh") if name == "gelu_tanh" else getattr(F, name)(x)

    def dropout(self, x: Array, rate: float) -> Array:
        return F.dropout(x, rate, self.training)

    def split(self, x: Array, parts: int) -> list[Array]:
        return list(x.chunk(parts, -1))

    def attention(self, q: Array, k: Array, v: Array, seen: Array | None) -> Array:
        rate = self.config.attention_rate * self.training
        return F.scaled_dot_product_attention(q, k, v, seen, rate, is_causal=seen is None)

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        return F.cross_entropy(
            logits, labels.long(), label_smoothing=self.config.label_smoothing * self.training
        )


def torch_step(
    model: Any,
    settings: Any,
    batches: list[Any],
    compiled: bool = False,
    device: str = "cpu",
    bf16: bool = False,
) -> Callable[[], object]:
    """A function that takes one step, on each batch in turn."""
    twin, optim = TorchTwin(model, lambda array: torch.tensor(array, device=device)), settings.optim
    inputs = [[torch.tensor(x, device=device) for x in dense_inputs(model.name, batch)] for batch in batches]
    twin.training = False
    twin.require_equal(twin.loss(*inputs[0]).item(), model, batches[0])
    twin.training = True
    weights, turns = [weight.requires_grad_() for weight in twin.weights.values()], itertools.cycle(inputs)
    optimiser = torch.optim.AdamW(weights, optim.lr, optim.betas, weight_decay=optim.weight_decay, fused=True)
    mode = "reduce-overhead" if device == "cuda" else None  # with CUDA graphs
    loss = torch.compile(twin.loss, dynamic=False, mode=mode) if compiled else twin.loss
    loss = torch.autocast(device, torch.bfloat16)(loss) if bf16 else loss

    def step() -> None:
        optimiser.zero_grad()
        loss(*next(turns)).backward()
        if settings.train.clip:
            torch.nn.utils.clip_grad_norm_(weights, settings.train.clip, foreach=True)
        optimiser.step()

    return step
