"""Low-rank adaptation (Hu et al. 2021): train a small correction to each frozen linear layer."""

from collections.abc import Callable
from typing import Any

import numpy as np

from glassgrad import Tensor, nn
from glassgrad.nn import functional as F


class LoRALinear(nn.Module):
    """`base(x) + x @ a.T @ b.T * alpha / rank`. The base's weights keep their names, and `b` starts at 0."""

    def __init__(self, base: nn.Linear, rank: int, alpha: float) -> None:
        outputs, inputs = base.weight.shape
        self.weight, self.bias, self.scale = base.weight, base.bias, alpha / rank
        self.lora_a, self.lora_b = nn.Parameter.zeros((rank, inputs)), nn.Parameter.zeros((outputs, rank))
        nn.init.uniform_(self.lora_a, -(inputs**-0.5), inputs**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        """[..., inputs] -> [..., outputs]."""
        correction = F.linear(F.linear(x, self.lora_a) * self.scale, self.lora_b)
        return F.linear(x, self.weight, self.bias) + correction

    def merged(self) -> nn.Linear:
        """A plain layer that computes the same."""
        outputs, inputs = self.weight.shape
        layer = nn.Linear(inputs, outputs)
        layer.weight.assign(self.weight.numpy() + self.lora_b.numpy() @ self.lora_a.numpy() * self.scale)
        layer.bias = self.bias
        return layer


def adapt(module: nn.Module, rank: int, alpha: float) -> None:
    """Give every linear layer inside `module` an adapter."""
    _replace(module, nn.Linear, lambda layer: LoRALinear(layer, rank, alpha))


def merge(module: nn.Module) -> None:
    """Fold every adapter inside `module` into its layer."""
    _replace(module, LoRALinear, LoRALinear.merged)


def merged_weights(module: nn.Module) -> dict[str, np.ndarray]:
    """The state dict that `module` would have after `merge`."""
    weights = module.state_dict()
    for name, layer in module.named_modules():
        if isinstance(layer, LoRALinear):
            del weights[f"{name}.lora_a"], weights[f"{name}.lora_b"]
            weights[f"{name}.weight"] = layer.merged().weight.numpy()
    return weights


def _replace(module: nn.Module, kind: type, change: Callable[[Any], nn.Module]) -> None:
    for parent in list(module.modules()):
        for name, child in list(vars(parent).items()):
            if isinstance(child, kind):
                setattr(parent, name, change(child).train(parent.training))
