"""Where a compiled function's time goes, by layer and by op."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glassgrad import Plan, State, Tensor, UserError, nn
from glassgrad.action import Action
from glassgrad.autodiff import Gradient
from glassgrad.op import Pointwise, Reduction
from glassgrad.passes.fuse import Fused, Partial
from glassgrad.plugins.backends.attention import AttentionCall
from glassgrad.plugins.inspection.queue import fork, stages
from glassgrad.plugins.ops.attention import Attention
from glassgrad.recording import is_input
from glassgrad.trees import flatten

PHASES = ("forward", "backward", "update")
ENOUGH_SECONDS = 0.5
PRODUCTS = ("matmul", "biased_matmul", "quantized_linear")  # as backends run them


class Cost(NamedTuple):
    """A share of one action: a fused kernel's time is split evenly among the ops in it."""

    layer: str
    op: str  # as the user called it, before it was expanded and fused
    phase: str
    seconds: float
    flops: int


@dataclass(frozen=True)
class Profile:
    """The costs of one call. `print` it for both tables."""

    costs: Sequence[Cost]

    def by_layer(self, depth: int | None = None) -> list[dict[str, Any]]:
        """A row for each module, in the order they run. Those below `depth` count with their parent."""

        def layer(cost: Cost) -> str:
            top = "(optimiser)" if cost.phase == "update" else "(top level)"
            return ".".join(cost.layer.split(".")[:depth]) or top

        return self._rows("layer", layer)

    def by_op(self) -> list[dict[str, Any]]:
        """A row for each op, slowest first."""
        return sorted(self._rows("op", lambda cost: cost.op), key=lambda row: -row["share"])

    def _rows(self, title: str, key: Callable[[Cost], str]) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for cost in self.costs:
            groups[key(cost)].append(cost)
        total, rows = sum(cost.seconds for cost in self.costs), []
        for name, costs in groups.items():
            row: dict[str, Any] = {title: name, "share": sum(cost.seconds for cost in costs) / total}
            for phase in PHASES:
                if seconds := sum(cost.seconds for cost in costs if cost.phase == phase):
                    row[f"{phase}_ms"] = 1e3 * seconds
                    row[f"{phase}_gflops"] = sum(c.flops for c in costs if c.phase == phase) / seconds / 1e9
            rows.append(row)
        return rows

    def tables(self, depth: int | None = None) -> str:
        """Both tables as text, each with the total."""
        total = self._rows("", lambda cost: "total")
        return "\n\n".join(_table(rows + total) for rows in (self.by_layer(depth), self.by_op()))

    def __str__(self) -> str:
        return self.tables()


def _table(rows: list[dict[str, Any]]) -> str:
    names = [next(iter(row.values())) for row in rows]
    width = max(map(len, names), default=0) + 2
    phases = [phase for phase in PHASES if any(f"{phase}_ms" in row for row in rows)]
    title = next(iter(rows[0])) if rows else ""
    lines = [
        f"{title:<{width}}{'share':>6}" + "".join(f"{phase + ' ms':>13}{'GFLOP/s':>9}" for phase in phases)
    ]
    for name, row in zip(names, rows):
        cells = [
            f"{row[f'{phase}_ms']:>13.3f}{row[f'{phase}_gflops']:>9.1f}" if f"{phase}_ms" in row else " " * 22
            for phase in phases
        ]
        lines.append(f"{name:<{width}}{row['share']:>6.1%}{''.join(cells)}".rstrip())
    return "\n".join(lines)


def profile(
    function: Callable[..., Any], *args: Any, model: nn.Module | None = None, repeats: int = 10
) -> Profile:
    """Time each action of the compiled `function(*args)`: the median of `repeats` runs, after one more.

    A slow function gets fewer. Weights, gradients and any other state are put back as they were.
    """
    if repeats < 1:
        raise UserError(f"repeats must be at least 1, not {repeats}")
    recorded, *_, last = stages(function, *args, model=model)
    plan, backend = last.plan, last.plan.backend
    if not hasattr(backend, "action_runners"):
        raise UserError(
            f"backend {backend.name} cannot run a plan one action at a time; cpu, cuda and numpy can"
        )
    inputs = _inputs(plan, args)
    written = [plan.actual(state, inputs) for state in plan.writes]
    # New gradients and moments are most of a step's state, and zeros need no copy.
    before = {state: state.numpy() if state.lend().any() else 0 for state in written}
    for state in before:
        state.release()
    runners = backend.action_runners(plan, inputs)
    try:
        _time_each(runners)
        runs = [_time_each(runners)]
        while len(runs) < repeats and np.sum(runs) < ENOUGH_SECONDS:
            runs.append(_time_each(runners))
    finally:
        for state, values in before.items():
            state.assign(values)
    return Profile(list(_costs(recorded.plan, plan, np.median(runs, axis=0), inputs)))


def _time_each(runners: Sequence[Callable[[], None]]) -> list[float]:
    seconds = []
    for runner in runners:
        began = time.perf_counter()
        runner()
        seconds.append(time.perf_counter() - began)
    return seconds


def _inputs(plan: Plan, args: Sequence[Any]) -> list[Any]:
    leaves: list[Any] = []
    flatten(args, is_input, leaves)
    return [
        leaf if isinstance(leaf, State) else plan.backend.upload(np.asarray(leaf, x.dtype))
        for leaf, x in zip(leaves, plan.inputs)
    ]


def _costs(recorded: Plan, plan: Plan, seconds: np.ndarray, inputs: list[Any]) -> Iterator[Cost]:
    # Whatever a pass makes of an action keeps that action's very `origin` object.
    called = {id(action.origin): action.op.name for action in reversed(recorded.actions)}
    rules = [action for action in recorded.actions if isinstance(action.op, Gradient)]
    called |= {id(action.origin): action.op.name.removesuffix(".backward") for action in rules}
    pairs = _pairs_attended(recorded, inputs)
    for action, duration in zip(plan.actions, seconds):
        members = (action.op.loop.members if isinstance(action.op, Fused) else []) or [action]
        for member in members:
            name, flops = called.get(id(member.origin), "copy"), _flops(member, pairs)
            yield Cost(member.origin.path, name, member.origin.phase, duration / len(members), flops)


def _flops(action: Action, pairs: dict[Tensor, int]) -> int:
    """Two for each multiply-add, and one for each element of a pointwise op or a reduction."""
    op = action.op
    if op.name in PRODUCTS:
        return action.outputs[0].numel() * (2 * action.inputs[0].shape[-1] + (op.name == "biased_matmul"))
    if isinstance(op.op if isinstance(op, Gradient) else op, Attention):
        call = AttentionCall.of(action)
        *_, width, value_width = call.sizes
        # Forward: scores, and the mix of values. Backward: scores again, dq and dk; d_weights and dv.
        terms = 3 * width + 2 * value_width if call.backward else width + value_width
        return 2 * pairs.get(call.log_total, 0) * terms
    if isinstance(op, Reduction | Partial):
        return action.inputs[0].numel()
    return action.outputs[0].numel() if isinstance(op, Pointwise) else 0


def _pairs_attended(recorded: Plan, inputs: list[Any]) -> dict[Tensor, int]:
    """For each attention, known by its saved output, the query-key pairs in its spans for these inputs."""
    calls = [AttentionCall.of(action) for action in recorded.actions if isinstance(action.op, Attention)]
    spans = fork(recorded)
    spans.writes, spans.outputs = {}, [edge for call in calls for edge in call.span]
    edges = iter(spans.optimise().run(inputs) if calls else ())
    pairs = {}
    for call in calls:
        batch, queries, keys, heads, *_ = call.sizes
        start, stop = (np.broadcast_to(next(edges).numpy().clip(0, keys), (batch, queries)) for _ in range(2))
        pairs[call.log_total] = heads * int((stop - start).clip(0).sum())
    return pairs
