"""Drop the actions that no output and no assignment depends on."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from glassgrad.plan import Plan


def drop_dead_actions(plan: Plan) -> None:
    """Walk backwards from the results, keeping what they need."""
    needed = set(map(plan.buffer, plan.results))
    kept = []
    for action in reversed(plan.actions):
        if not needed.isdisjoint(action.outputs):
            needed.update(map(plan.buffer, action.inputs))
            kept.append(action)
    plan.actions = kept[::-1]
    plan.reads = {state: value for state, value in plan.reads.items() if value in needed}
