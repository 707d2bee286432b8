"""Learning rates as functions of the step, counted from 0: `optimizer.lr = schedule(step)`."""

import math
from collections.abc import Callable

Schedule = Callable[[float], float]


def constant(lr: float) -> Schedule:
    """Always `lr`."""
    return lambda step: lr


def warmup(lr: float, warmup_steps: float) -> Schedule:
    """Rise in a straight line to `lr`, and stay there."""
    return lambda step: lr * min((step + 1) / (warmup_steps + 1), 1.0)


def cosine(lr: float, total_steps: float, warmup_steps: float = 0, min_lr: float = 0.0) -> Schedule:
    """Warm up, then fall along half a cosine to `min_lr` at `total_steps`."""
    rise = warmup(lr, warmup_steps)

    def rate(step: float) -> float:
        if step < warmup_steps:
            return rise(step)
        progress = min((step - warmup_steps) / max(total_steps - warmup_steps, 1e-9), 1.0)
        return min_lr + (lr - min_lr) * (1 + math.cos(math.pi * progress)) / 2

    return rate
