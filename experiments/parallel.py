"""Data-parallel training: each rank takes a share of every batch, and all make the same update."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

import glassgrad as gg
from glassgrad.experiments.batching import Batch
from glassgrad.experiments.interrupts import Interrupted
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.plugins.ranks import world


def add_up_gradients(model: gg.nn.Module, loss: gg.Tensor) -> gg.Tensor:
    """Sum the gradients and the loss over the ranks, as one flat message. Returns the loss."""
    grads = {p: grad for p in model.parameters() if (grad := p.grad) is not None}
    pieces = [x.reshape(-1) for x in (loss, *grads.values())]
    total, *sums = gg.ops.all_reduce(gg.cat(pieces)).split([x.numel() for x in pieces])
    for parameter, summed in zip(grads, sums):
        parameter.grad = summed.reshape(parameter.shape)
    return total.reshape(())


def count_targets(parts: list[Batch]) -> tuple[list[int], int]:
    """The step's targets that come before each of this rank's parts, and all of them."""
    if len(parts) == (ranks := world()).size == 1:
        return [0], int(np.count_nonzero(parts[0].weight))
    own = [int(np.count_nonzero(part.weight)) for part in parts]
    by_rank = ranks.gather(sum(own))
    return list(itertools.accumulate(own[:-1], initial=sum(by_rank[: ranks.rank]))), sum(by_rank)


def agreed(seconds: float, signal: int | None) -> tuple[float, int | None]:
    """Rank 0's clock, and a signal that any rank has had."""
    clocks, signals = zip(*world().gather((seconds, signal)))
    return clocks[0], next(filter(None, signals), None)


def resume_command(folder: RunFolder) -> str:
    """The command that goes on with a run."""
    ranks = folder.read_origin()["ranks"]
    return f"mpiexec -n {ranks} " * (ranks > 1) + folder.command("resume")


@contextmanager
def together() -> Iterator[None]:
    """End the whole job if this rank fails alone. What befalls all ranks at once, rank 0 sees through."""
    ranks = world()
    try:
        yield
    except (Interrupted, FloatingPointError):
        ranks.gather(None)  # a launcher ends every rank when the first exits, so wait while rank 0 saves
        if ranks.rank == 0:
            raise
    except BaseException:
        ranks.abort_at_exit()
        raise
    else:
        ranks.gather(None)
