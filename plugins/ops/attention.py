"""Scaled dot-product attention, where each query sees one range of keys."""

import math
from typing import Any

import numpy as np

from glassgrad import Example, Op, Tensor, arange, require, uint32, where
from glassgrad.op import broadcast
from glassgrad.plugins.ops.hashing import STREAM_SPACING
from glassgrad.plugins.ops.random import FIRST_ROW, KEY, dropped, positions_in

_ALL, _CAUSAL = np.array(0), np.arange(1, 38)


def _by_head(x: Tensor) -> Tensor:
    """Swap `[batch, positions, heads, width]` and `[batch, heads, positions, width]`."""
    return x.transpose(1, 2)


class Attention(Op):
    """`softmax(q kᵀ * scale) v` over the keys with `start <= position < stop`.

    `q`, `k` and `v` are `[batch, positions, heads, width]`; `start` and `stop` broadcast to
    `[batch, queries]`. A query that sees nothing gives zeros. With `dropout`, a random key and the first
    query's row in the whole batch come last.
    Only each query's log-sum-exp is saved: backward makes the weights again from it.
    """

    scale: float
    dropout: float = 0.0
    saved = 1
    examples = [
        Example(*[(2, 37, 2, 8)] * 3, _ALL, _CAUSAL, scale=0.4),
        Example(*[(1, 37, 3, 19)] * 3, _CAUSAL - 5, _CAUSAL, scale=0.2),
        Example((3, 4, 2, 5), (3, 6, 2, 5), (3, 6, 2, 7), _ALL, np.array([[6], [0], [2]]), scale=1.0),
        Example(
            (2, 1, 2, 70), *[(2, 150, 2, 70)] * 2, np.array([[3], [0]]), np.array([[150], [9]]), scale=0.1
        ),
        Example(*[(2, 37, 2, 8)] * 3, _CAUSAL - 20, _CAUSAL, KEY, FIRST_ROW, scale=0.4, dropout=0.3),
    ]

    def scores(self, q: Tensor, k: Tensor, start: Tensor, stop: Tensor) -> Tensor:
        """`[batch, heads, queries, keys]`, with `-inf` for the keys that a query does not see."""
        start, stop = (x.expand(q.shape[:2])[:, None, :, None] for x in (start, stop))
        position = arange(k.shape[1])
        return where(
            (position >= start) & (position < stop), _by_head(q) @ _by_head(k).mT * self.scale, -math.inf
        )

    def drop(self, weights: Tensor, start: Tensor, *draw: Tensor) -> Tensor:
        """Keys count from the start of their span, so the mask does not depend on how a batch is packed."""
        if not self.dropout:
            return weights
        (key, first_row), (batch, heads, queries, keys) = draw, weights.shape
        row = positions_in((batch, 1, queries, 1)) + first_row.to(uint32)
        stream = (row * heads + positions_in((heads, 1, 1))) * STREAM_SPACING
        start = start.expand(batch, queries)[:, None, :, None].maximum(0).to(uint32)
        return dropped(weights, self.dropout, key, stream - start + positions_in((keys,)))

    def forward(self, q: Tensor, k: Tensor, v: Tensor, start: Tensor, stop: Tensor, *draw: Tensor) -> Any:
        require(q.ndim == k.ndim == v.ndim == 4, "q, k and v must be [batch, positions, heads, width]")
        require(k.shape[:3] == v.shape[:3], "keys and values may differ only in width")
        require(
            q.shape[:1] + q.shape[2:] == k.shape[:1] + k.shape[2:], "q and k may differ only in positions"
        )
        require(start.dtype.kind in "iu" and stop.dtype.kind in "iu", "a span must be integers")
        require(
            broadcast(start.shape, stop.shape, q.shape[:2]) == q.shape[:2], "a span must fit [batch, queries]"
        )
        scores = self.scores(q, k, start, stop)
        log_total = scores.logsumexp(-1, keepdim=True)
        log_total = where(log_total == -math.inf, 0, log_total)  # no keys: every weight is exp(-inf)
        weights = (scores - log_total).exp()
        return _by_head(self.drop(weights, start, *draw) @ _by_head(v)), log_total

    def backward(
        self,
        grad: Tensor,
        out: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        start: Tensor,
        stop: Tensor,
        *draw: Tensor,
    ) -> Any:
        mixed, log_total = out
        weights = (self.scores(q, k, start, stop) - log_total).exp()
        d_weights = self.drop(_by_head(grad) @ _by_head(v).mT, start, *draw)
        # Softmax's rule needs sum(d_weights * weights) for each query, which equals sum(grad * mixed).
        d_scores = weights * (d_weights - _by_head((grad * mixed).sum(-1, keepdim=True))) * self.scale
        dq = d_scores @ _by_head(k)
        dk = d_scores.mT @ _by_head(q)
        dv = self.drop(weights, start, *draw).mT @ _by_head(grad)
        return _by_head(dq), _by_head(dk), _by_head(dv), None, None, None, None
