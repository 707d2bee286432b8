"""Time a training step (forward, backward, clip, update) of recipes beside peers, on the same batches.

    python benchmarks/steps.py translation "shakespeare_char model.width=200 train.batch_size=1"

Each argument is a recipe, with any overrides after it. Needs the `benchmarks` extra.
To use fewer cores, start it with `taskset`.
"""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import hydra
import torch
from omegaconf import OmegaConf
from timing import figure, machine, table, turn_about
from torch_peer import torch_step

import glassgrad as gg
from glassgrad.experiments.batching import Batches
from glassgrad.experiments.learner import Learner, make_optimiser
from glassgrad.experiments.runs import set_up
from glassgrad.experiments.settings import Settings, checked
from glassgrad.plugins.backends.cpu.host import usable_cores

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


def peer_step(peer: str, model: Any, settings: Settings, batches: list[Any]) -> Step:
    """One peer's step, on a copy of the model's weights."""
    if peer == "JAX":
        from jax_peer import jax_step

        return jax_step(model, settings, batches)
    return torch_step(model, settings, batches, compiled=peer == "torch.compile")


def measure(recipe: str, peers: list[str], rounds: int) -> tuple[dict[str, float], float]:
    """Seconds a step for each rival, and the floating-point operations of our step's matrix products."""
    torch.compiler.reset()  # or it would run out of recompilations, and fall back to eager
    settings = settings_of(recipe)
    _, model, splits = set_up(settings)
    if "adam" not in settings.optim.name or not all(p.requires_grad for p in model.parameters()):
        raise SystemExit(f"{recipe}: the peers train every weight with Adam, so they would do other work")
    source = Batches(splits.train, settings.train, settings.seed)
    batches = [source[step][0] for step in range(BATCHES)]
    rivals = {peer: peer_step(peer, model, settings, batches) for peer in peers}
    rivals["eager"] = our_eager(set_up(settings)[1].train(), settings, batches)
    rivals["compiled"] = our_compiled(model.train(), settings, batches)
    for step in rivals.values():
        for _ in range(BATCHES):
            step()
    gradient = gg.compile(lambda batch: model.loss(batch).backward())
    products = [x for batch in batches for x in gradient.plan(batch).actions if x.op.name == "matmul"]
    operations = sum(2 * x.outputs[0].numel() * x.inputs[0].shape[-1] for x in products) / BATCHES
    return turn_about(rivals, rounds), operations


def peak_matmul() -> float:
    """Operations a second on large square matrices: the better of ours and PyTorch's."""
    size = 1536
    theirs = torch.randn(size, size)
    ours = gg.tensor(theirs.numpy())
    rivals: dict[str, Step] = {"ours": lambda: ours @ ours, "theirs": lambda: theirs @ theirs}
    return 2 * size**3 / min(turn_about(rivals, rounds=3).values())


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipes", nargs="*", default=RECIPES)
    parser.add_argument("--all-peers", action="store_true", help="torch.compile (needs C++) and JAX too")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(usable_cores())
    torch.set_flush_denormal(True)  # as our kernels do
    peers = ["PyTorch", *["torch.compile", "JAX"] * options.all_peers]

    peak = peak_matmul()
    rows = [["ms a step", *peers, "glassgrad", "gain", "share of limit", "glassgrad eager"]]
    for recipe in options.recipes:
        seconds, operations = measure(recipe, peers, options.rounds)
        ours = seconds["compiled"]
        gain, share = min(seconds[peer] for peer in peers) / ours, operations / peak / ours
        times = [figure(1e3 * seconds[name]) for name in [*peers, "compiled", "eager"]]
        rows.append([recipe, *times[:-1], f"{gain:.2f}x", f"{share:.0%}", times[-1]])
    print(f"{machine()}; matrix products at {peak / 1e9:.0f} GFLOP/s\n\n{table(rows)}")


if __name__ == "__main__":
    main()
