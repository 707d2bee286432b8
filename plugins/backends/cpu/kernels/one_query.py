"""Attention for one query a row, as in decoding. The cache is read once and in order."""

from typing import Any

from glassgrad.plugins.backends.cpu.host import LANES
from glassgrad.plugins.backends.cpu.kernels.arguments import AttentionArguments as At
from glassgrad.plugins.backends.cpu.kernels.attention import NO_SCORE, bound, float_at, head_of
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

AHEAD, RUN = 2, 8  # keys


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
def _score(args: Any, scores: Any, batch: int, head: int, heads: int, start: int, keys: int) -> None:
    """`scores[head, key]`."""
    width, scale, q_head, k_head = args[At.width], float_at(args, At.scale), args[At.q + 3], args[At.k + 3]
    (q, _), (k, k_key) = head_of(args, At.q, batch, 0, head), head_of(args, At.k, batch, start, head)
    for key in range(keys):
        for h in range(heads):
            row, total = advance(k, key * k_key + h * k_head), splat(float32(0))
            for at in range(0, width, LANES):
                prefetch(row, at + AHEAD * k_key)
                total = fma(load(q, h * q_head + at, width - at), load(row, at, width - at), total)
            scores[h * keys + key] = lane_of(fold_add(total), 0) * scale


@helper
def _mix(args: Any, weights: Any, batch: int, head: int, heads: int, start: int, keys: int) -> None:
    """The weighted sums of the values. A sum stays in its register for a run of keys."""
    width, out_head, v_head = args[At.value_width], args[At.out + 3], args[At.v + 3]
    (out, _), (v, v_key) = head_of(args, At.out, batch, 0, head), head_of(args, At.v, batch, start, head)
    for run in range(0, max(keys, 1), RUN):
        for h in range(heads):
            for at in range(0, width, LANES):
                total = load(out, h * out_head + at, width - at) if run else splat(float32(0))
                for key in range(run, min(run + RUN, keys)):
                    place = key * v_key + h * v_head + at
                    prefetch(v, place + RUN * v_key)
                    total = fma(load(v, place, width - at), weights[h * keys + key], total)
                store(out, h * out_head + at, width - at, total)


@helper
def _attend(args: Any, scores: Any, batch: int, head: int, heads: int) -> None:
    start = bound(args, At.start, batch, 0)
    keys = max(bound(args, At.stop, batch, 0) - start, 0)
    _score(args, scores, batch, head, heads, start, keys)
    for h in range(heads):
        log_total = _softmax(advance(scores, h * keys), keys)
        store(pointer(args[At.log_total], float32), batch * args[At.heads] + head + h, 1, log_total)
    _mix(args, scores, batch, head, heads, start, keys)


def forward(args: Any, part: int, scratch: int) -> None:
    """Each part takes a run of the heads of all the rows."""
    heads = args[At.heads]
    job, left = share(args[At.batch] * heads, 1, part, args[At.parts])
    while left > 0:
        count = min(heads - job % heads, left)
        _attend(args, pointer(scratch, float32), job // heads, job % heads, count)
        job, left = job + count, left - count
