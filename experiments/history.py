"""What the training loop remembers, which a checkpoint keeps so that a resumed run goes on alike."""

import math
from dataclasses import dataclass, field, fields

import numpy as np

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

    def add(self, weights: Arrays) -> None:
        """Keep these weights, and drop the oldest if there are too many."""
        self.kept = [*self.kept, weights][-self.count :]

    def mean(self) -> Arrays:
        """The average of each weight."""
        return {name: np.mean([weights[name] for weights in self.kept], axis=0) for name in self.kept[0]}

    def state_dict(self) -> Arrays:
        """Each weight's snapshots, stacked."""
        return {name: np.stack([each[name] for each in self.kept]) for name in next(iter(self.kept), {})}

    def load_state_dict(self, state: Arrays) -> None:
        """Take the snapshots that `state_dict` gave."""
        self.kept = [dict(zip(state, weights)) for weights in zip(*state.values())]
