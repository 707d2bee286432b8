"""Attention, a block of queries at a time, over only the keys that some query of the block sees.

Scores are kept as `[keys, QUERIES]`, a query to a lane, so softmax needs no sums across lanes. They live
in the thread's scratch memory: the score matrix as a whole never exists.
"""

import math
from typing import Any

from glassgrad.plugins.backends.cpu.host import LANES, NARROW, NARROW_ROWS, QUERIES
from glassgrad.plugins.backends.cpu.kernels.arguments import AttentionArguments as At
from glassgrad.plugins.backends.cpu.kernels.maths import exp, log
from glassgrad.plugins.backends.cpu.kernels.memory import Width, advance, pointer, splat, store
from glassgrad.plugins.backends.cpu.kernels.rows import integer_at
from glassgrad.plugins.backends.cpu.kernels.tiles import make_tile, pack_transposed
from glassgrad.plugins.backends.cpu.kernels.vectors import (
    cast,
    float32,
    fma,
    helper,
    int32,
    maximum,
    uint32,
    where,
)
from glassgrad.plugins.ops import hashing

NO_SCORE = -math.inf
UNUSED_BITS = 32 - hashing.BITS
_by_query = Width(QUERIES)
load_queries, splat_queries, ramp_queries = (_by_query.load, _by_query.splat, _by_query.ramp)
score_tile = make_tile(NARROW_ROWS, QUERIES, padded=True)
mix_tile = make_tile(NARROW_ROWS, NARROW, padded=False)
scramble = helper(hashing.scramble)


@helper
def head_of(args: Any, field: int, batch: int, position: int, head: int) -> Any:
    """Where a position of one head starts in a tensor, and the stride to the next position."""
    offset = batch * args[field + 1] + position * args[field + 2] + head * args[field + 3]
    return advance(pointer(args[field], float32), offset), args[field + 2]


@helper
def float_at(args: Any, field: int) -> Any:
    """A float argument, which is passed by address."""
    return pointer(args[field], float32)[0]


@helper
def bound(args: Any, field: int, batch: int, query: int) -> int:
    """One end of a query's span, brought inside the keys."""
    end = integer_at(args[field], args[field + 3], batch * args[field + 1] + query * args[field + 2])
    return min(max(end, 0), args[At.keys])


@helper
def _spans(args: Any, batch: int, query: int, count: int, memory: int) -> Any:
    """The block's starts and stops as vectors, the first key that any of it sees, and how many follow."""
    bounds, keys = pointer(memory, int32), args[At.keys]
    first, last = keys, 0
    for lane in range(QUERIES):
        own = query + min(lane, count - 1)
        bounds[lane] = bound(args, At.start, batch, own)
        bounds[QUERIES + lane] = bound(args, At.stop, batch, own)
        if bounds[lane] < bounds[QUERIES + lane]:
            first, last = min(first, bounds[lane]), max(last, bounds[QUERIES + lane])
    starts, stops = (load_queries(bounds, 0, QUERIES), load_queries(bounds, QUERIES, QUERIES))
    return starts, stops, min(first, last), max(last - first, 0)


@helper
def _products(out: Any, packed: Any, by_key: Any, keys: int, by_query: Any, count: int, width: int) -> None:
    """`out[key, query]` is the dot product of two rows. The queries are left in `packed`, turned over."""
    pack_transposed(packed, QUERIES, by_query[0], by_query[1], count, width)
    rows, stride = by_key
    for key in range(0, keys, NARROW_ROWS):
        left = advance(rows, key * stride)
        corner = advance(out, key * QUERIES)
        score_tile(corner, QUERIES, left, stride, 1, packed, QUERIES, keys - key, QUERIES, width, False)


@helper
def _mix(out: Any, weights: Any, by_key: bool, values: Any, keys: int, count: int, width: int) -> None:
    """Weighted sums of the rows of `values`: written for each query or, if `by_key`, added to each key's."""
    rows, depth, row_step, step = (keys, count, QUERIES, 1) if by_key else (count, keys, 1, QUERIES)
    for i in range(0, rows, NARROW_ROWS):
        for j in range(0, width, NARROW):
            corner, left = (advance(out[0], i * out[1] + j), advance(weights, i * row_step))
            right, stride = advance(values[0], j), values[1]
            mix_tile(corner, out[1], left, row_step, step, right, stride, rows - i, width - j, depth, by_key)


@helper
def _dropout_stream(args: Any, batch: int, query: int, head: int, starts: Any) -> Any:
    """Each query's random position for key 0, and the random key's words, as `Attention.drop` has them."""
    key = row = 0
    if args[At.drop_below]:
        key, row = integer_at(args[At.key], 8, 0), integer_at(args[At.first_row], 8, 0)
    rows = ramp_queries() + (row + batch * args[At.queries] + query)
    positions = cast(rows * args[At.heads] + head, uint32) * hashing.STREAM_SPACING - cast(starts, uint32)
    low, high = splat_queries(uint32(key)), splat_queries(uint32(key >> 32))
    word = scramble(low, high, high)
    return positions, word, scramble(high, word, low)


@helper
def _dropped(x: Any, stream: Any, key: int, drop_below: int, keep_scale: Any) -> Any:
    if drop_below == 0:
        return x
    bits = scramble(stream[0] + key, stream[1], stream[2]) >> UNUSED_BITS
    return where(bits < drop_below, 0.0, x * keep_scale)


@helper
def _sizes(args: Any) -> Any:
    return args[At.heads], args[At.queries], args[At.width], args[At.value_width]


@helper
def _settings(args: Any) -> Any:
    return float_at(args, At.scale), float_at(args, At.keep_scale), args[At.drop_below]


def forward(args: Any, part: int, scratch: int) -> None:
    """Each part takes a run of the blocks of queries, head by head, so that their keys stay in cache."""
    heads, queries, width, value_width = _sizes(args)
    scale, keep_scale, drop_below = _settings(args)
    packed = pointer(scratch, float32)
    scores = advance(packed, (max(width, value_width) + LANES) // LANES * LANES * QUERIES)
    blocks = (queries + QUERIES - 1) // QUERIES
    jobs = args[At.batch] * blocks * heads
    for job in range(jobs * part // args[At.parts], jobs * (part + 1) // args[At.parts]):
        batch, query, head = job // (blocks * heads), job % blocks * QUERIES, job // blocks % heads
        count, place = (min(queries - query, QUERIES), (batch * heads + head) * queries + query)
        starts, stops, first, keys = _spans(args, batch, query, count, scratch)
        q, k = (head_of(args, At.q, batch, query, head), head_of(args, At.k, batch, first, head))
        _products(scores, packed, k, keys, q, count, width)

        peak = splat_queries(float32(NO_SCORE))
        for key in range(keys):
            seen = (starts <= first + key) & (stops > first + key)
            score = where(seen, load_queries(scores, key * QUERIES, QUERIES) * scale, NO_SCORE)
            store(scores, key * QUERIES, QUERIES, score)
            peak = maximum(peak, score)
        peak = where(peak == NO_SCORE, 0.0, peak)
        total = splat_queries(float32(0))
        for key in range(keys):
            weight = exp(load_queries(scores, key * QUERIES, QUERIES) - peak)
            store(scores, key * QUERIES, QUERIES, weight)
            total = total + weight
        total = where(total == 0.0, 1.0, total)
        store(pointer(args[At.log_total], float32), place, count, peak + log(total))

        stream, share = _dropout_stream(args, batch, query, head, starts), 1.0 / total
        for key in range(keys):
            weight = load_queries(scores, key * QUERIES, QUERIES) * share
            store(
                scores, key * QUERIES, QUERIES, _dropped(weight, stream, first + key, drop_below, keep_scale)
            )
        out, v = (head_of(args, At.out, batch, query, head), head_of(args, At.v, batch, first, head))
        _mix(out, scores, False, v, keys, count, value_width)


@helper
def _clear(tensor: Any, rows: int, width: int) -> None:
    for row in range(rows):
        for at in range(0, width, LANES):
            store(tensor[0], row * tensor[1] + at, width - at, splat(float32(0)))


def backward(args: Any, part: int, scratch: int) -> None:
    """Each part takes whole heads, since all of a head's queries add to the same keys' gradients."""
    heads, queries, width, value_width = _sizes(args)
    scale, keep_scale, drop_below = _settings(args)
    packed_size = (max(width, value_width) + LANES) // LANES * LANES * QUERIES
    packed = pointer(scratch, float32)
    packed_out = advance(packed, packed_size)
    weights = advance(packed_out, packed_size)
    d_scores = advance(weights, args[At.keys] * QUERIES)
    jobs = args[At.batch] * heads
    for job in range(jobs * part // args[At.parts], jobs * (part + 1) // args[At.parts]):
        batch, head = job // heads, job % heads
        _clear(head_of(args, At.dk, batch, 0, head), args[At.keys], width)
        _clear(head_of(args, At.dv, batch, 0, head), args[At.keys], value_width)
        for query in range(0, queries, QUERIES):
            count, place = min(queries - query, QUERIES), job * queries + query
            starts, stops, first, keys = _spans(args, batch, query, count, scratch)
            q, k = (head_of(args, At.q, batch, query, head), head_of(args, At.k, batch, first, head))
            grad, v = (head_of(args, At.grad, batch, query, head), head_of(args, At.v, batch, first, head))
            _products(weights, packed, k, keys, q, count, width)
            _products(d_scores, packed, v, keys, grad, count, value_width)

            out = head_of(args, At.out, batch, query, head)
            pack_transposed(packed_out, QUERIES, out[0], out[1], count, value_width)
            expected = splat_queries(float32(0))
            for at in range(0, value_width * QUERIES, QUERIES):
                expected = fma(
                    load_queries(packed, at, QUERIES), load_queries(packed_out, at, QUERIES), expected
                )

            log_total = load_queries(pointer(args[At.log_total], float32), place, count)
            stream = _dropout_stream(args, batch, query, head, starts)
            for key in range(keys):
                at, seen = (key * QUERIES, (starts <= first + key) & (stops > first + key))
                weight = where(seen, exp(load_queries(weights, at, QUERIES) * scale - log_total), 0.0)
                kept = _dropped(weight, stream, first + key, drop_below, keep_scale)
                store(weights, at, QUERIES, kept)
                store(
                    d_scores,
                    at,
                    QUERIES,
                    (kept * load_queries(d_scores, at, QUERIES) - weight * expected) * scale,
                )
            _mix(head_of(args, At.dq, batch, query, head), d_scores, False, k, keys, count, width)
            _mix(head_of(args, At.dk, batch, first, head), d_scores, True, q, keys, count, width)
            _mix(head_of(args, At.dv, batch, first, head), weights, True, grad, keys, count, value_width)
