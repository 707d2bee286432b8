"""Attention for one query a row, as in decoding. The cache is read once and in order."""

from typing import Any

from glassgrad.plugins.backends.cpu.host import LANES
from glassgrad.plugins.backends.cpu.kernels.arguments import AttentionArguments as At
from glassgrad.plugins.backends.cpu.kernels.attention import NO_SCORE, bound, clear, float_at, head_of
from glassgrad.plugins.backends.cpu.kernels.maths import exp, log
from glassgrad.plugins.backends.cpu.kernels.memory import (
    advance,
    first,
    load,
    pointer,
    prefetch,
    share,
    splat,
    store,
)
from glassgrad.plugins.backends.cpu.kernels.vectors import (
    float32,
    fma,
    fold_add,
    fold_maximum,
    helper,
    lane_of,
    maximum,
    where,
)

AHEAD = 2  # keys


@helper
def _softmax(scores: Any, count: int) -> Any:
    """Turn scores into weights in place, and return their log-sum-exp."""
    peak, total = splat(float32(NO_SCORE)), splat(float32(0))
    for at in range(0, count, LANES):
        peak = where(first(count - at), maximum(peak, load(scores, at, count - at)), peak)
    peak = where(fold_maximum(peak) == NO_SCORE, 0.0, fold_maximum(peak))
    for at in range(0, count, LANES):
        weight = where(first(count - at), exp(load(scores, at, count - at) - peak), 0.0)
        store(scores, at, count - at, weight)
        total = total + weight
    total = where(fold_add(total) == 0.0, 1.0, fold_add(total))
    for at in range(0, count, LANES):
        store(scores, at, count - at, load(scores, at, count - at) / total)
    return peak + log(total)


@helper
def _attend(args: Any, scores: Any, batch: int, head: int, heads: int) -> None:
    width, value_width, scale = args[At.width], args[At.value_width], float_at(args, At.scale)
    start = bound(args, At.start, batch, 0)
    keys = max(bound(args, At.stop, batch, 0) - start, 0)
    for key in range(keys):
        for h in range(heads):
            q, _ = head_of(args, At.q, batch, 0, head + h)
            k, stride = head_of(args, At.k, batch, start + key, head + h)
            total = splat(float32(0))
            for at in range(0, width, LANES):
                prefetch(k, at + AHEAD * stride)
                total = fma(load(q, at, width - at), load(k, at, width - at), total)
            scores[h * keys + key] = lane_of(fold_add(total), 0) * scale
    for h in range(heads):
        log_total = _softmax(advance(scores, h * keys), keys)
        store(pointer(args[At.log_total], float32), batch * args[At.heads] + head + h, 1, log_total)
        clear(head_of(args, At.out, batch, 0, head + h), 1, value_width)
    for key in range(keys):
        for h in range(heads):
            out, _ = head_of(args, At.out, batch, 0, head + h)
            v, stride = head_of(args, At.v, batch, start + key, head + h)
            weight = scores[h * keys + key]
            for at in range(0, value_width, LANES):
                prefetch(v, at + AHEAD * stride)
                count = value_width - at
                store(out, at, count, fma(load(v, at, count), weight, load(out, at, count)))


def forward(args: Any, part: int, scratch: int) -> None:
    """Each part takes a run of the heads of all the rows."""
    heads = args[At.heads]
    job, left = share(args[At.batch] * heads, 1, part, args[At.parts])
    while left > 0:
        count = min(heads - job % heads, left)
        _attend(args, pointer(scratch, float32), job // heads, job % heads, count)
        job, left = job + count, left - count
