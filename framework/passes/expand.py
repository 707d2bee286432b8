"""Replace each named op by its definition, unless the backend has a kernel for it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from glassgrad.action import Action

if TYPE_CHECKING:
    from glassgrad.plan import Plan


def expand_named_ops(plan: Plan) -> None:
    """Splice in the bodies that tracing recorded."""

    def expanded(actions: Iterable[Action]) -> Iterator[Action]:
        for action in actions:
            if action.body and not plan.backend.claims(action.op):
                yield from expanded(action.body)
            else:
                yield action

    plan.actions = list(expanded(plan.actions))
