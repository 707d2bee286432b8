"""A run's two checkpoints: `last/`, to resume from, and `best/`."""

import math

import numpy as np

import glassgrad as gg
from glassgrad.experiments.history import Arrays, History, Snapshots
from glassgrad.experiments.learner import Learner
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.plugins.ranks import world


class Checkpoints:
    """Saves and restores what training changes. Rank 0 alone writes."""

    def __init__(self, folder: RunFolder, learner: Learner, history: History, snapshots: Snapshots) -> None:
        self.folder, self.model, self.optimiser = folder, learner.model, learner.optimiser
        self.history, self.snapshots = history, snapshots
        self.writes = world().rank == 0

    def save_last(self) -> bool:
        """Replace `last/`, or give False if a weight is not finite, as a huge learning rate can make it."""
        weights = (p.lend() for p in self.model.parameters() if p.requires_grad)
        finite = all(
            np.isfinite([x.min(initial=0), x.max(initial=0)]).all() for x in weights
        )  # no large mask
        if finite and self.writes:
            self.model.save(self.folder.last, self._state())
        return finite

    def save_if_best(self, loss: float) -> bool:
        """Save the model as `best/` if `loss` beats the best so far, and say whether it does."""
        if better := loss < self.history.best_val_loss:
            # After a crash, best/ may be from later than the history knows.
            if self.writes and loss < best_on_disk(self.folder)[1]:
                state = {"step": np.array(self.history.step), "loss": np.array(loss)}
                self.model.save(self.folder.best, state)
            self.history.best_val_loss = loss
        return better

    def restore(self) -> None:
        """Go back to where `last/` was saved. The model has its weights already."""
        state = gg.checkpoint.read_state(self.folder.last)

        def of(part: str) -> Arrays:
            return {key.partition("/")[2]: x for key, x in state.items() if key.startswith(f"{part}/")}

        self.optimiser.load_state_dict(of("optimiser"))
        self.history.load_state_dict(of("history"))
        self.snapshots.load_state_dict(of("snapshots"))
        gg.set_rng_state(of("rng"))

    def _state(self) -> Arrays:
        """All that resuming needs beside the weights. The data's order follows from the step."""
        parts = {
            "optimiser": {name: x.lend() for name, x in self.optimiser.named_states().items()},
            "history": self.history.state_dict(),
            "snapshots": self.snapshots.state_dict(),
            "rng": gg.get_rng_state(),
        }
        return {f"{part}/{key}": x for part, state in parts.items() for key, x in state.items()}


def best_on_disk(folder: RunFolder) -> tuple[int, float]:
    """The step and the validation loss of `best/`."""
    if not gg.checkpoint.locate(folder.best).exists():
        return 0, math.inf
    state = gg.checkpoint.read_state(folder.best)
    return state["step"].item(), state["loss"].item()


def last_on_disk(folder: RunFolder) -> int:
    """The step that the run would resume at."""
    return gg.checkpoint.read_state(folder.last)["history/step"].item() if folder.is_saved() else 0
