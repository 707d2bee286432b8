"""Find the op that first gave a NaN or an infinity, by running the failed step again eagerly."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

import glassgrad as gg
from glassgrad.action import Action
from glassgrad.experiments.batching import Batch
from glassgrad.experiments.parallel import count_targets
from glassgrad.experiments.tasks.base import Model
from glassgrad.plugins.ranks import world
from glassgrad.trees import flatten, unflatten


def culprit(model: Model, parts: list[Batch], steps_ago: int) -> str | None:
    """Name the op, if any is at fault. The step began `steps_ago` steps back, and left the weights alone."""
    now = gg.get_rng_state()
    with gg.no_grad():
        _eager_loss(model, parts[0])
    # Winding the counter back by a step's draws gives the dropout masks that the step had.
    draws = gg.get_rng_state()["counter"] - now["counter"]
    gg.set_rng_state(now | {"counter": np.array(now["counter"] - steps_ago * draws)})
    fault = None
    for part, before in zip(parts, count_targets(parts)[0]):
        with gg.fork_rng(), gg.rows_from(before):
            fault = fault or _first_fault(_eager_loss(model, part))
    return next(filter(None, world().gather(fault)), None)


def _eager_loss(model: Model, batch: Batch) -> gg.Tensor:
    arrays: list[np.ndarray] = []
    structure = flatten(batch, lambda x: isinstance(x, np.ndarray), arrays)
    return model.loss(unflatten(structure, map(gg.tensor, arrays)), reduction="sum")


def _first_fault(loss: gg.Tensor) -> str | None:
    for action in gg.autodiff.actions_behind(loss):
        if not _finite(action.outputs[: len(action.outputs) - action.op.saved]):
            return _describe(action)

    faults = []

    def visit(action: Action, _: object, gradients: Iterable[gg.Tensor]) -> None:
        if not _finite(gradients):
            faults.append(f"the gradient of {_describe(action)}")

    gg.autodiff.backward(loss, None, retain_graph=False, visit=visit)
    return faults[0] if faults else None


def _finite(tensors: Iterable[gg.Tensor]) -> bool:
    return all(np.isfinite(x.numpy()).all() for x in tensors)


def _describe(action: Action) -> str:
    module = action.origin.module
    inside = f" in {module.path}" if module and module.path else ""
    return f"{action.op.name}{inside} ({Path(action.origin.file).name}:{action.origin.line})"
