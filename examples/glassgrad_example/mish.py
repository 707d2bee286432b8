"""An op. It is written in other ops, so every backend runs it, fused, with no kernel written."""

import glassgrad as gg
from glassgrad import Tensor


class Mish(gg.Op):
    """`x * tanh(softplus(x))` (Misra 2019)."""

    examples = [gg.Example((3, 19)), gg.Example(lambda rng: rng.uniform(-100, 100, 50))]

    def gate(self, x: Tensor) -> Tensor:
        """`tanh(softplus(x))`, which both directions need."""
        return (1 + x.exp()).log().tanh()  # if exp overflows, tanh of infinity is still 1

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        gate = self.gate(x)
        return grad * (gate + x * (1 - gate * gate) * x.sigmoid())
