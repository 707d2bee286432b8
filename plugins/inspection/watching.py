"""Statistics of activations and gradients, gathered on the backend, in eager and compiled code alike."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Self

import numpy as np

import glassgrad as gg
from glassgrad import Tensor, UserError, nn
from glassgrad.guards import Tracked
from glassgrad.plugins.ops.views import Alias
from glassgrad.trees import flatten, unflatten


class Tally(Tracked):
    """The running moments and range of the finite values that it is given, and a count of the others."""

    EMPTY = np.array([0, 0, 0, 0, math.inf, -math.inf], np.float32)
    LEAST_UNIT = 1e-37

    def __init__(self) -> None:
        self.state = gg.State(self.EMPTY)

    def add(self, x: Tensor) -> None:
        """Merge in a tensor's values, by Chan's rule, which stays accurate when the mean is large."""
        if not x.numel():
            return
        with gg.no_grad():
            x = x.float()
            finite = x.isfinite()
            seen, others, old_mean, old_std, least, greatest = self.state.unbind(0)
            count, others = finite.float().sum(), others + (~finite).float().sum()
            least = least.minimum(gg.where(finite, x, math.inf).amin())
            greatest = greatest.maximum(gg.where(finite, x, -math.inf).amax())

            # Work in units of the largest value: the square of an exploding or vanishing one is not a float.
            unit = greatest.maximum(-least).clamp(min=self.LEAST_UNIT)
            x, old_mean, old_std = x / unit, old_mean / unit, old_std / unit
            mean = gg.where(finite, x, 0).sum() / count.clamp(min=1)
            variance = gg.where(finite, x - mean, 0).square().sum() / count.clamp(min=1)
            share, shift = count / (seen + count).clamp(min=1), mean - old_mean
            variance = share * variance + (1 - share) * (old_std.square() + share * shift.square())
            mean, std = unit * (old_mean + share * shift), unit * variance.sqrt()
            self.state.assign(gg.stack([seen + count, others, mean, std, least, greatest]))

    def take(self) -> dict[str, float]:
        """The figures so far, if any; then start again."""
        seen, others, mean, std, least, greatest = self.state.tolist()
        self.state.assign(self.EMPTY)
        figures = {"mean": mean, "std": std, "min": least, "max": greatest} if seen else {}
        return figures | ({"nonfinite": others / (seen + others)} if seen + others else {})


class Tap(Alias, register=False):
    """Changes nothing, but shows its gradient to a tally on the way back."""

    tally: Tally

    def __repr__(self) -> str:
        return self.name

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        self.tally.add(grad)
        return grad


class Watch(Tracked):
    """Watches the outputs of a model's modules, or its parameters, and their gradients, until closed.

        with Watch(model, ["decoder.blocks.*.attention"]) as watch:
            step(batch)
            print(watch.read())

    In a path, `*` stands for any one name. Compiled functions are traced again when a watch opens,
    and go back to their old plans when it closes. With `training_only`, `eval` mode is not watched.
    """

    def __init__(self, model: nn.Module, paths: str | Iterable[str], training_only: bool = False) -> None:
        members: dict[str, Any] = {
            name: module for name, module in model.named_modules() if name and hasattr(module, "forward")
        } | dict(model.named_parameters())
        paths = [paths] if isinstance(paths, str) else paths
        chosen = {name: members[name] for path in paths for name in _matches(path, members)}
        with gg.use_backend(model.backend):
            self._tallies = {name: {"value": Tally(), "gradient": Tally()} for name in chosen}
        self._training_only = training_only
        self._parameters = {name: x for name, x in chosen.items() if isinstance(x, nn.Parameter)}
        self._hooks = [
            module.register_forward_hook(partial(self._note_output, name))
            for name, module in chosen.items()
            if name not in self._parameters
        ]

    def _note_output(self, name: str, module: nn.Module, args: Any, output: Any) -> Any:
        if self._training_only and not module.training:
            return output
        tensors: list[Tensor] = []
        structure = flatten(output, lambda x: isinstance(x, Tensor) and x.dtype.kind == "f", tensors)
        for x in tensors:
            self._tallies[name]["value"].add(x)
        tap = Tap(self._tallies[name]["gradient"])
        return unflatten(structure, (tap(x) if x.requires_grad else x for x in tensors))

    def note_parameters(self) -> None:
        """Look at the watched parameters. Call it between `backward` and `zero_grad`."""
        for name, parameter in self._parameters.items():
            self._tallies[name]["value"].add(parameter)
            if (grad := parameter.grad) is not None:
                self._tallies[name]["gradient"].add(grad)

    def read(self) -> dict[str, float]:
        """All that passed since the last read, as `PATH/value/mean`, `PATH/gradient/std` and so on.

        The figures are `mean`, `std`, `min` and `max` of the finite values, and the share `nonfinite`.
        """
        return {
            f"{name}/{kind}/{figure}": value
            for name, tallies in self._tallies.items()
            for kind, tally in tallies.items()
            for figure, value in tally.take().items()
        }

    def close(self) -> None:
        """Stop watching."""
        while self._hooks:
            self._hooks.pop().remove()
        self._parameters = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _matches(path: str, names: Iterable[str]) -> list[str]:
    found = [name for name in names if name.count(".") == path.count(".") and fnmatchcase(name, path)]
    if not found:
        near = ", ".join(get_close_matches(path, list(names), cutoff=0))
        raise UserError(f"there is no layer or parameter {path!r} to watch; the nearest are {near}")
    return found
