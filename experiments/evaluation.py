"""A model's loss on a split. Training and `glassgrad evaluate` share it, so their figures agree."""

import glassgrad as gg
from glassgrad.experiments.batching import Batch, Examples, in_order
from glassgrad.experiments.settings import BatchSettings
from glassgrad.experiments.tasks.base import Model
from glassgrad.plugins.models.inference import infer
from glassgrad.plugins.ranks import World

ALONE = World()


def mean_loss(model: Model, examples: Examples, batching: BatchSettings, ranks: World = ALONE) -> float:
    """Nats a target, with no dropout and no label smoothing, over up to `eval_batches` batches."""
    batches = in_order(examples.sizes, batching)
    mine = [infer(_total_loss, model, examples.batch(x)).item() for x in batches[ranks.rank :: ranks.size]]
    return sum(ranks.gather(sum(mine))) / sum(int(examples.sizes[indices].sum()) for indices in batches)


def _total_loss(model: Model, batch: Batch) -> gg.Tensor:
    return model.loss(batch, reduction="sum")
