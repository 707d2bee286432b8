"""Activation functions. None has a kernel: backends fuse these few lines with their neighbours."""

import math

from glassgrad import Op, Tensor, where
from glassgrad.plugins.ops.scalar import ANYWHERE


class Relu(Op):
    """`max(x, 0)`."""

    examples = ANYWHERE

    def forward(self, x: Tensor) -> Tensor:
        return where(x < 0, 0, x)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return where(out <= 0, 0, grad)


class ReluSquared(Op):
    """`max(x, 0)²`."""

    examples = ANYWHERE

    def forward(self, x: Tensor) -> Tensor:
        return x.relu().square()

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad * 2 * x.relu()


class Sigmoid(Op):
    """`1 / (1 + exp(-x))`."""

    examples = ANYWHERE

    def forward(self, x: Tensor) -> Tensor:
        return 1 / (1 + (-x).exp())

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad * out * (1 - out)


class Silu(Op):
    """`x * sigmoid(x)`."""

    examples = ANYWHERE

    def forward(self, x: Tensor) -> Tensor:
        return x * x.sigmoid()

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        gate = x.sigmoid()
        return grad * gate * (1 + x * (1 - gate))


class Gelu(Op):
    """`x * Φ(x)`, where Φ is the normal distribution function."""

    examples = ANYWHERE

    def gate(self, x: Tensor) -> Tensor:
        return 0.5 + 0.5 * (x * math.sqrt(0.5)).erf()

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        density = (-0.5 * x * x).exp() * (1 / math.sqrt(2 * math.pi))
        return grad * (self.gate(x) + x * density)


class GeluTanh(Op):
    """GPT-2's GELU: `x * (1 + tanh(u)) / 2`, where `u = sqrt(2 / π) * (x + 0.044715 x³)`."""

    examples = ANYWHERE
    LINEAR = 2 * math.sqrt(2 / math.pi)
    CUBIC = LINEAR * 0.044715

    def gate(self, x: Tensor) -> Tensor:
        return (x * (self.LINEAR + self.CUBIC * x * x)).sigmoid()  # (1 + tanh(u)) / 2 is sigmoid(2u)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        gate = self.gate(x)
        return grad * gate * (1 + x * (1 - gate) * (self.LINEAR + 3 * self.CUBIC * x * x))
