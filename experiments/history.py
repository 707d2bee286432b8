"""What the training loop remembers, which a checkpoint keeps so that a resumed run goes on alike."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields

import numpy as np

import glassgrad as gg

Arrays = dict[str, np.ndarray]
TIMED_STEPS = 10_000


@dataclass
class History:
    """Counters, and the figures of recent steps."""

    step: int = 0
    seconds: float = 0.0
    validated_at: int = -1
    val_loss: float = math.inf
    best_val_loss: float = math.inf
    stale: int = 0  # validations since the best
    losses: list[float] = field(default_factory=list)
    targets: list[int] = field(default_factory=list)
    step_ms: list[float] = field(default_factory=list)

    def mean_loss(self, steps: int) -> float:
        """The mean over all the targets of the last `steps` steps."""
        return float(np.average(self.losses[-steps:], weights=self.targets[-steps:]))

    def trim(self, steps: int) -> None:
        """Keep the losses of the last `steps` steps, so that memory stays flat."""
        del self.losses[:-steps], self.targets[:-steps], self.step_ms[:-TIMED_STEPS]

    def state_dict(self) -> Arrays:
        """Every field as an array."""
        return {item.name: np.array(getattr(self, item.name)) for item in fields(self)}

    def load_state_dict(self, state: Arrays) -> None:
        """Take the fields that `state_dict` gave."""
        for item in fields(self):
            setattr(self, item.name, state[item.name].tolist())


class Snapshots:
    """The trainable weights at the last few validations, for checkpoint averaging."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.kept: list[Arrays] = []

    def take(self, model: gg.nn.Module) -> None:
        """Keep a copy of the model's weights, if there is averaging to do, in place of the oldest."""
        if self.count > 1:
            weights = {name: p.numpy() for name, p in model.named_parameters() if p.requires_grad}
            self.kept = [*self.kept, weights][-self.count :]

    @contextmanager
    def averaged(self, model: gg.nn.Module) -> Iterator[None]:
        """Inside `with`, the model has the mean of the snapshots; afterwards, the latest."""
        parameters, latest = dict(model.named_parameters()), self.kept[-1]
        for name in latest:
            parameters[name].assign(np.mean([weights[name] for weights in self.kept], axis=0))
        yield
        for name, values in latest.items():
            parameters[name].assign(values)

    def state_dict(self) -> Arrays:
        """Each weight's snapshots, stacked."""
        return {name: np.stack([each[name] for each in self.kept]) for name in next(iter(self.kept), {})}

    def load_state_dict(self, state: Arrays) -> None:
        """Take the snapshots that `state_dict` gave."""
        self.kept = [dict(zip(state, weights)) for weights in zip(*state.values())]
