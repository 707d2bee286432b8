"""Cross-entropy, alone and joined to the layer that makes its logits."""

import math
from typing import Any

from glassgrad import Example, Op, Tensor, arange, cat, int32, ops, require, where
from glassgrad.context import context
from glassgrad.examples import booleans, integers, positive
from glassgrad.operands import as_tensors


class CrossEntropy(Op):
    """`weight * (logsumexp(logits) - logits[target])` for each target; classes are the last dimension.

    With `smoothing`, that share of the target's probability is spread over all the classes.
    """

    smoothing: float = 0.0
    saved = 1
    examples = [
        Example((6, 19), integers(6, below=19), positive(6)),
        Example((2, 3, 70), integers(2, 3, below=70), booleans(2, 3), smoothing=0.1),
    ]

    def forward(self, logits: Tensor, target: Tensor, weight: Tensor) -> Any:
        one_each = logits.ndim and target.shape == weight.shape == logits.shape[:-1]
        require(one_each, "there must be one target for each row of logits, with the classes last")
        require(0 <= self.smoothing <= 1, f"label smoothing must be from 0 to 1, not {self.smoothing}")
        log_total = logits.logsumexp(-1, keepdim=True)
        spread = self.smoothing * logits.mean(-1, keepdim=True) if self.smoothing else 0
        expected = (1 - self.smoothing) * logits.gather(-1, target.unsqueeze(-1)) + spread
        weight = weight.unsqueeze(-1)
        return where(weight == 0, 0, weight * (log_total - expected)).squeeze(-1), log_total

    def backward(self, grad: Tensor, out: Any, logits: Tensor, target: Tensor, weight: Tensor) -> Any:
        loss, log_total = out
        classes = logits.shape[-1]
        spread = self.smoothing / classes
        is_target = arange(classes, dtype=int32) == target.unsqueeze(-1).to(int32)
        predicted = (logits - log_total).exp()
        error = where(is_target, predicted - (1 - self.smoothing), predicted) - spread
        share = (grad * weight).unsqueeze(-1)
        return where(share == 0, 0, share * error), None, where(weight == 0, 0, grad * loss / weight)


class LinearCrossEntropy(Op):
    """The summed cross-entropy of `x @ table.T + bias`, a run of rows at a time.

    A run's logits are dropped before the next is made. So that they need not be made twice, the
    gradients `wanted` (of x, table and bias) are taken at once and saved; backward only scales them.
    """

    smoothing: float = 0.0
    wanted: tuple[bool, ...] = (True, True, True)
    most_logits: int = 2**25
    examples = [
        Example(
            integers(2, 5, below=19), booleans(2, 5), (2, 5, 4), (19, 4), (19,), smoothing=0.1, most_logits=60
        ),
        Example(integers(6, below=19), booleans(6), (6, 4), (19, 4), wanted=(True, True)),
    ]

    @property
    def saved(self) -> int:  # type: ignore[override]
        return sum(self.wanted)

    def __call__(self, *inputs: Any) -> Tensor:
        _, *needed = (context.grad_enabled and x.requires_grad for x in as_tensors(inputs))
        if any(needs and not wanted for needs, wanted in zip(needed, (False, *self.wanted))):
            raise NotImplementedError(
                "linear_cross_entropy has gradients only for what is `wanted`, not its mask"
            )
        return super().__call__(*inputs)

    def forward(self, target: Tensor, weight: Tensor, x: Tensor, table: Tensor, *bias: Tensor) -> Any:
        require(target.shape == weight.shape == x.shape[:-1], "there must be one target for each row of x")
        require(len(self.wanted) == 2 + len(bias), "`wanted` needs a flag for x, the table and any bias")
        rule = CrossEntropy(self.smoothing)
        runs = max(math.ceil(target.numel() * len(table) / self.most_logits), 1)
        losses, d_rows = [], []
        sums: list[Tensor] = []
        flat = x.reshape(target.numel(), x.shape[-1]), target.flatten(), weight.flatten()
        for rows, ids, weights in zip(*(tensor.chunk(runs) for tensor in flat)):
            logits = ops.linear(rows, table, *bias)
            out = rule.forward(logits, ids, weights)
            losses.append(out[0])
            if any(self.wanted):
                d_logits, *_ = rule.backward(1, out, logits, ids, weights)  # type: ignore[arg-type]
                d_bias = [d_logits.sum(0) for _ in bias]
                d_rows.append(d_logits @ table)
                shares = [d_logits.mT @ rows, *d_bias]
                sums = [total + share for total, share in zip(sums, shares)] or shares
        grads = [cat(d_rows).reshape(x.shape), *sums] if d_rows else []
        return cat(losses).sum(), *(grad for grad, wanted in zip(grads, self.wanted) if wanted)

    def backward(self, grad: Tensor, out: Any, target: Tensor, weight: Tensor, *inputs: Tensor) -> Any:
        saved = iter(out[1:] if self.saved else ())
        return None, None, *(grad * next(saved) if wanted else None for wanted in self.wanted)
