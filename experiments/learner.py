"""One training step: forward, backward, clip and update, as compiled plans."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import glassgrad as gg
from glassgrad.experiments.batching import Batch
from glassgrad.experiments.parallel import add_up_gradients, count_targets
from glassgrad.experiments.settings import OptimSettings
from glassgrad.experiments.tasks.base import Model
from glassgrad.plugins.inspection import Watch
from glassgrad.plugins.ranks import world


class Outcome(NamedTuple):
    """What a step gave. Its tensors stay on the backend until someone reads them."""

    loss: gg.Tensor
    targets: int
    grad_norm: gg.Tensor

    def read(self) -> tuple[float, float]:
        """The mean loss over the step's targets, and the gradient's norm."""
        try:
            grad_norm = self.grad_norm.item()
        except FloatingPointError:  # a device reports this late, and once; the norms show which step it was
            grad_norm = self.grad_norm.item()
        return self.loss.item(), grad_norm


def make_optimiser(model: Model, optim: OptimSettings) -> gg.optim.Optimizer:
    """The optimiser of the model's trainable parameters. Biases and gains do not decay."""
    trainable = [p for p in model.parameters() if p.requires_grad]
    outputs = model.output_layers()
    tables = {m.weight for m in model.modules() if isinstance(m, gg.nn.Embedding) or m in outputs}
    matrices = [p for p in trainable if p.ndim > 1]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in matrices if p not in tables], "weight_decay": optim.weight_decay},
        {"params": [p for p in matrices if p in tables], "weight_decay": optim.weight_decay, "muon": False},
        {"params": [p for p in trainable if p.ndim <= 1], "weight_decay": 0.0},
    ]
    groups = [group for group in groups if group["params"]]
    if optim.name == "sgd":
        return gg.optim.SGD(groups, lr=optim.lr, momentum=optim.momentum)
    if optim.name == "muon":
        return gg.optim.Muon(groups, optim.lr, optim.momentum, betas=optim.betas, eps=optim.eps)
    kind = gg.optim.AdamW if optim.name == "adamw" else gg.optim.Adam
    return kind(groups, lr=optim.lr, betas=optim.betas, eps=optim.eps)


def make_schedule(optim: OptimSettings) -> Callable[[float], float]:
    """The learning rate as a function of the share of the run that is done."""
    ticks = 10**6  # a run by minutes has no count of steps, so every run is this long to its schedule
    if optim.schedule == "cosine":
        rate = gg.optim.schedules.cosine(optim.lr, ticks, optim.warmup * ticks, optim.floor * optim.lr)
    else:
        rate = gg.optim.schedules.warmup(optim.lr, optim.warmup * ticks)
    return lambda done: rate(done * ticks)


class Learner:
    """A model with its optimiser."""

    def __init__(
        self, model: Model, optim: OptimSettings, clip: float | None, watched: Sequence[str] = ()
    ) -> None:
        self.model, self._lr = model, optim.lr
        self.optimiser = optimiser = make_optimiser(model, optim)
        self.watch = watch = Watch(model, watched, training_only=True)
        several_ranks = world().size > 1

        def backward(batch: Batch, place: gg.Tensor, so_far: gg.Tensor | None) -> gg.Tensor:
            # Each part is divided by the targets of the whole step, and gets its own rows of the dropout
            # masks, so the parts add up to one large batch however unequal they are.
            targets_before, targets = place[0], place[1]
            with gg.rows_from(targets_before):
                share = model.loss(batch, reduction="sum") / targets
            share.backward()
            return share.detach() if so_far is None else so_far + share.detach()

        def accumulate(batch: Batch, place: gg.Tensor, so_far: gg.Tensor | None) -> gg.Tensor:
            with gg.fork_rng():
                return backward(batch, place, so_far)

        def learn(batch: Batch, place: gg.Tensor, so_far: gg.Tensor | None) -> tuple[gg.Tensor, gg.Tensor]:
            loss = backward(batch, place, so_far)
            if several_ranks:
                loss = add_up_gradients(model, loss)
            watch.note_parameters()
            grad_norm = optimiser.step(max_norm=clip)
            optimiser.zero_grad()
            return loss, grad_norm

        self._accumulate, self._learn = gg.compile(accumulate), gg.compile(learn)

    def step(self, parts: list[Batch], lr: float) -> Outcome:
        """Learn from one batch that comes in parts. Raises FloatingPointError on a non-finite gradient."""
        if lr != self._lr:
            self.optimiser.lr = self._lr = lr
        before, targets = count_targets(parts)
        loss = None
        for part, first in zip(parts[:-1], before):
            loss = self._accumulate(part, np.array([first, targets]), loss)
        loss, grad_norm = self._learn(parts[-1], np.array([before[-1], targets]), loss)
        return Outcome(loss, targets, grad_norm)

    def plan(self, part: Batch) -> gg.Plan:
        """The plan of a step of this one part. Nothing is run or allocated."""
        return self._learn.plan(part, np.array([0, 1]), None)
