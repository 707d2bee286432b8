"""Replace each named op by its definition, unless the backend has a kernel for it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from glassgrad.action import Action

if TYPE_CHECKING:
    from glassgrad.plan import Plan


def expand_named_ops(plan: Plan) -> None:
    """Splice in the bodies that tracing recorded."""
    plan.actions = list(_expanded(plan, plan.actions))


def _expanded(plan: Plan, actions: Iterable[Action]) -> Iterator[Action]:
    for action in actions:
        if action.body and not plan.backend.claims(action.op):
            yield from _expanded(plan, action.body)
        else:
            yield action
