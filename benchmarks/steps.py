"""Time a training step (forward, backward, clip, update) of recipes beside PyTorch, on the same batches.

    python benchmarks/steps.py translation "shakespeare_char model.width=200 train.batch_size=1"

Each argument is a recipe, with any overrides after it. Needs the `peers` extra, and the recipes' data.
"""

import argparse
import itertools
import math
from collections.abc import Callable
from typing import Any

import hydra
import torch
from omegaconf import OmegaConf
from timing import machine, table, turn_about
from torch_models import Twin

import glassgrad as gg
from glassgrad.experiments.batching import Batches
from glassgrad.experiments.learner import Learner, make_optimiser
from glassgrad.experiments.runs import set_up
from glassgrad.experiments.settings import Settings, checked

RECIPES = ["translation", "time_machine", "shakespeare_char", "mnist", "gpt2"]
BATCHES = 4
Step = Callable[[], object]


def settings_of(recipe: str) -> Settings:
    """Compose a recipe, as `run.py` would."""
    name, *overrides = recipe.split()
    with hydra.initialize_config_module("glassgrad.conf", version_base="1.3"):
        config = hydra.compose("config", [f"experiment={name}", *overrides])
    return checked(Settings, OmegaConf.to_container(config, resolve=True))


def our_compiled(model: Any, settings: Settings, batches: list[Any]) -> Step:
    """The step that `run.py` takes."""
    learner, turns = Learner(model, settings.optim, settings.train.clip), itertools.cycle(batches)
    return lambda: learner.step([next(turns)], settings.optim.lr)


def our_eager(model: Any, settings: Settings, batches: list[Any]) -> Step:
    """The same step with no `gg.compile`."""
    optimiser, turns = make_optimiser(model, settings.optim), itertools.cycle(batches)

    def step() -> None:
        optimiser.zero_grad()
        model.loss(next(turns)).backward()
        optimiser.step(max_norm=settings.train.clip)

    return step


def pytorch(model: Any, settings: Settings, batches: list[Any], compiled: bool) -> Step:
    """PyTorch's step, with its fused optimiser, after checking that it computes the same loss."""
    twin, optim = Twin(model), settings.optim
    inputs = [twin.inputs(batch) for batch in batches]
    twin.training = False
    with gg.no_grad(), torch.no_grad():
        ours, theirs = model.eval().loss(batches[0]).item(), twin.loss(*inputs[0]).item()
    if not math.isclose(ours, theirs, rel_tol=1e-4):
        raise SystemExit(f"the models differ: our loss is {ours}, and PyTorch's {theirs}")
    twin.training = model.train().training
    weights, turns = list(twin.weights.values()), itertools.cycle(inputs)
    optimiser = torch.optim.AdamW(weights, optim.lr, optim.betas, weight_decay=optim.weight_decay, fused=True)
    loss = torch.compile(twin.loss, dynamic=False) if compiled else twin.loss

    def step() -> None:
        optimiser.zero_grad()
        loss(*next(turns)).backward()
        if settings.train.clip:
            torch.nn.utils.clip_grad_norm_(weights, settings.train.clip, foreach=True)
        optimiser.step()

    return step


def measure(recipe: str, torch_compile: bool, rounds: int) -> dict[str, float]:
    """Seconds a step, for each rival."""
    settings = settings_of(recipe)
    _, model, splits = set_up(settings)
    source = Batches(splits.train, settings.train, settings.seed)
    batches = [source[step][0] for step in range(BATCHES)]
    rivals = {"PyTorch": pytorch(model, settings, batches, compiled=False)}
    if torch_compile:
        rivals["torch.compile"] = pytorch(model, settings, batches, compiled=True)
    rivals["eager"] = our_eager(set_up(settings)[1].train(), settings, batches)
    rivals["compiled"] = our_compiled(model, settings, batches)
    for step in rivals.values():
        for _ in range(BATCHES + 1):
            step()
    return turn_about(rivals, rounds)


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipes", nargs="*", default=RECIPES)
    parser.add_argument(
        "--torch-compile", action="store_true", help="time it too; takes minutes and a C++ compiler"
    )
    parser.add_argument("--threads", type=int, help="for both; default: all cores")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    backend: Any = gg.set_backend("cpu", threads=options.threads)
    torch.set_num_threads(backend.threads)
    torch.set_flush_denormal(True)  # as our kernels do

    peers = ["PyTorch", *["torch.compile"] * options.torch_compile]
    rows = [["ms a step", *peers, "glassgrad", "against the faster", "glassgrad eager", "against PyTorch"]]
    for recipe in options.recipes:
        ms = {name: 1e3 * s for name, s in measure(recipe, options.torch_compile, options.rounds).items()}
        gain, eager_gain = min(ms[name] for name in peers) / ms["compiled"], ms["PyTorch"] / ms["eager"]
        times = [
            f"{ms[name]:.3g}" if ms[name] < 100 else f"{ms[name]:.0f}"
            for name in [*peers, "compiled", "eager"]
        ]
        rows.append([recipe, *times[:-1], f"{gain:.2f}x", times[-1], f"{eager_gain:.2f}x"])
    print(f"{machine(backend.threads)}, PyTorch {torch.__version__}\n\n{table(rows)}")


if __name__ == "__main__":
    main()
