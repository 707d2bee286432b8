"""Running a model for its answers: without dropout or gradients, from any number of threads."""

import threading
from collections.abc import Callable
from typing import Any

import glassgrad as gg
from glassgrad import nn

# A model's mode is shared by all threads, so they take turns, a step at a time. A step uses every core.
_turn = threading.RLock()


class _Steps(dict[Callable[..., Any], Callable[..., Any]]):
    """A model's compiled functions. They live as long as it does, and a copy of it starts with none."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Steps, ()


def infer(function: Callable[..., Any], model: nn.Module, *arguments: Any) -> Any:
    """`function(model, *arguments)`, compiled, in evaluation mode. The model's own mode is kept."""
    with _turn, gg.no_grad():
        steps = vars(model).setdefault("_inference_steps", _Steps())
        if function not in steps:
            steps[function] = gg.compile(function)
        if not model.training:
            return steps[function](model, *arguments)
        try:
            return steps[function](model.eval(), *arguments)
        finally:
            model.train()
