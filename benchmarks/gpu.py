"""Check a GPU backend against the reference, then time it beside PyTorch, eager and compiled.

    python benchmarks/gpu.py
    python benchmarks/gpu.py --backend metal translation mnist

Each argument is a recipe, `shakespeare_large` (nanoGPT's larger model), `gpt2_1024` (GPT-2 124M on 8 windows
of 1,024 tokens) or `decode` (GPT-2 at batch 1, beside transformers). The rivals have the same precision.
Needs the backend's extra and `benchmarks`. Tokens and weights are random, so it needs no data and no
download, and neither Hydra nor MLflow.
"""

import argparse
import dataclasses
import gc
import itertools
import math
import sys
from collections.abc import Callable
from importlib.resources import files
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import yaml
from tqdm import tqdm

import glassgrad as gg
from glassgrad import testing
from glassgrad.experiments.learner import Learner
from glassgrad.experiments.settings import OptimSettings, checked
from glassgrad.plugins.models.tokenizers import Characters

GOALS = {  # the default work, and how many times as fast as the faster peer it is meant to be on an H100
    "translation": 2, "time_machine": 2, "shakespeare_char": 2, "mnist": 2,
    "shakespeare_large": None, "gpt2_1024": 1, "decode": 5,
}  # fmt: skip
IN_BF16 = ("shakespeare_large", "gpt2_1024")  # on cuda, by default; the rest is in tf32
VARIANTS: dict[str, dict[str, Any]] = {  # the arguments of `workload`
    "shakespeare_large": {
        "name": "shakespeare_char", "batch_size": 64,
        "blocks": 6, "width": 384, "heads": 6, "context": 256, "dropout": 0.2,
    },
    "gpt2_1024": {"name": "gpt2", "batch_size": 8, "window": 1024},
}  # fmt: skip
MODELS = ["translation", "shakespeare_char", "gpt2", "mnist"]  # a recipe of each
RECIPES = sorted(
    file.name.removesuffix(".yaml") for file in (files("glassgrad.conf") / "experiment").iterdir()
)
VOCABULARIES = {"translation": 212, "time_machine": 4582, "gpt2": 50257}  # as their data give
LETTERS, SUBWORDS, SENTENCE = 65, 4000, 8  # for other language models, and for other translators
TOLERANCES = {"fp32": 1e-3, "tf32": 5e-2, "bf16": 2e-1}  # of a whole model's gradient
STEPS, TOKENS = 10, 128  # in one timed run
RIVALS = ("PyTorch", "torch.compile", "glassgrad")
Run = Callable[[], object]


class Workload(NamedTuple):
    """A recipe's model and optimiser, with a batch of its shape."""

    model: Any
    optim: OptimSettings
    clip: float | None
    batch: Any


class Race(NamedTuple):
    """A run for each rival. One run is `steps` steps, and one step covers so many `tokens`, or images."""

    runs: dict[str, Run]
    steps: int
    tokens: float


def recipe(name: str) -> dict[str, Any]:
    """The keys of `experiment=name`: the files that it names in turn, and then its own."""

    def read(path: str) -> dict[str, Any]:
        return yaml.safe_load((files("glassgrad.conf") / f"{path}.yaml").read_text(encoding="utf-8"))

    own = read(f"experiment/{name}")
    chosen = {
        key.removeprefix("override /"): value for item in own["defaults"] for key, value in item.items()
    }
    optim, model = (read(f"{group}/{chosen[group]}") for group in ("optim", "model"))
    layers = [read("config"), {"optim": optim}, model, own]
    return {
        group: {key: value for layer in layers for key, value in layer.get(group, {}).items()}
        for group in ("model", "optim", "train", "data")
    }


def workload(
    name: str, batch_size: int | None = None, window: int | None = None, **changes: float
) -> Workload:
    """A recipe on the current backend. `window` replaces `data.context`; `changes`, the model's keys."""
    keys, rng = recipe(name), np.random.default_rng(0)
    kind, train = gg.registry.models[keys["model"]["name"]], keys["train"]
    known = {field.name for field in dataclasses.fields(kind.Config)}
    given = {key: value for key, value in (keys["model"] | changes).items() if key in known}
    options = {key: value for key, value in given.items() if value is not None and "${" not in str(value)}
    rows = batch_size or train["batch_size"] or train["batch_tokens"] // (SENTENCE + 1)
    size = VOCABULARIES.get(name, SUBWORDS if kind.name == "transformer" else LETTERS)
    symbols = Characters([chr(0x10000 + number) for number in range(size - Characters([]).size)])
    gg.manual_seed(0)
    if kind.name == "mlp":
        model = kind(kind.Config(**options))
        inputs = [rng.integers(256, size=(rows, 28, 28), dtype=np.uint8), rng.integers(10, size=rows)]
    elif kind.name == "transformer":
        model = kind.for_tokenizers(symbols, symbols, **options)
        inputs = rng.integers(size, size=(2, rows, SENTENCE)).tolist()
    else:
        model = kind.for_tokenizer(symbols, **options)
        window = window or keys["data"].get("context") or model.config.context
        inputs = [rng.integers(size, size=(rows, window + 1))]
    return Workload(model, checked(OptimSettings, keys["optim"]), train["clip"], model.batch(*inputs))


def loss_and_gradient(name: str, backend: str | gg.Backend) -> tuple[float, np.ndarray]:
    """Of a shallow form of a recipe's model on a small batch, with its dropout."""
    with gg.use_backend(backend):
        model, _, _, batch = workload(name, 4, 32, blocks=1, encoder_blocks=1, decoder_blocks=1)

        @gg.compile
        def differentiate(batch: Any) -> gg.Tensor:
            (loss := model.loss(batch)).backward()
            return loss.detach()

        loss = differentiate(batch).item()
        return loss, np.concatenate([p.grad.numpy() for p in model.parameters()], axis=None)


def check_ops(backend: gg.Backend) -> int:
    """Compare every installed op with the reference, eager and compiled, and give their number."""
    names = sorted(gg.registry.ops.entries().names)
    for name in tqdm(names, "Checking ops", leave=False, disable=None):
        try:
            testing.check_op(gg.registry.ops[name], backend)
        except AssertionError as error:
            raise SystemExit(f"error: {error}") from None
    return len(names)


def check_model(name: str, backend: gg.Backend, tolerance: float) -> float:
    """Compare a model with the reference, and give the relative error of its gradient."""
    (loss, gradient), (true_loss, truth) = (loss_and_gradient(name, x) for x in (backend, testing.REFERENCE))
    error = float(np.linalg.norm(gradient - truth) / np.linalg.norm(truth))
    if not (error <= tolerance and math.isclose(loss, true_loss, rel_tol=tolerance / 10)):
        raise SystemExit(f"{name}: the loss is {loss}, not {true_loss}; the gradient is off by {error:.2g}")
    return error


def training_race(name: str, exact: gg.Backend, device: str, precision: str, torch_compile: bool) -> Race:
    """`STEPS` whole steps, and then a wait for the device. PyTorch's batch is on the device already."""
    import torch
    from torch_peer import torch_step

    arguments = VARIANTS.get(name, {"name": name})
    model, optim, clip, batch = workload(**arguments)
    settings = SimpleNamespace(optim=optim, train=SimpleNamespace(clip=clip))

    def pytorch(compiled: bool) -> Run:
        # `torch_step` demands that the two models give one loss, more closely than tensor cores round.
        torch.set_float32_matmul_precision("highest")
        with gg.use_backend(exact), gg.no_grad():
            original = workload(**arguments).model
            step = torch_step(original, settings, [batch], compiled, device, bf16=precision == "bf16")
        return lambda: ([step() for _ in range(STEPS)], getattr(torch, device).synchronize())

    runs = {"PyTorch": pytorch(False)} | ({"torch.compile": pytorch(True)} if torch_compile else {})
    learner = Learner(model, optim, clip)
    runs["glassgrad"] = lambda: [learner.step([batch], optim.lr) for _ in range(STEPS)][-1].grad_norm.item()
    return Race(runs, STEPS, batch.weight.sum())


def decoding_race(device: str, precision: str) -> Race:
    """`TOKENS` greedy tokens from GPT-2 124M, beside transformers."""
    import torch
    import transformers

    ours, prompt = workload("gpt2", 1).model.eval(), torch.zeros(1, 1, dtype=torch.long, device=device)
    theirs: Any = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    theirs = theirs.to(device, torch.bfloat16 if precision == "bf16" else torch.float32).eval()
    length = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    runs: dict[str, Run] = {
        "PyTorch": lambda: theirs.generate(prompt, do_sample=False, pad_token_id=1, **length).tolist(),
        "glassgrad": lambda: ours.generate("", TOKENS, temperature=0, stop_at_end=False),
    }
    return Race(runs, TOKENS, 1)


def timed(race: Race, precision: str, rounds: int) -> list[str]:
    """The cells of a race: each rival's ms a step, our tokens a second, and our gain on the faster peer."""
    import torch
    from timing import figure, turn_about

    torch.set_float32_matmul_precision("highest" if precision == "fp32" else "high")
    for run in [*race.runs.values()] * 2:  # to compile, and then to capture
        run()
    seconds = {rival: taken / race.steps for rival, taken in turn_about(race.runs, rounds).items()}
    times = [figure(1e3 * seconds[rival]) if rival in seconds else "" for rival in RIVALS]
    ours = seconds.pop("glassgrad")
    return [*times, figure(race.tokens / ours), f"{min(seconds.values()) / ours:.2f}x"]


def start(name: str, precision: str) -> gg.Backend:
    """Make a backend the current one."""
    try:
        return gg.set_backend(name, **{"precision": precision} if name == "cuda" else {})
    except gg.UserError as error:
        raise SystemExit(f"error: {error}") from None


def main() -> None:
    """Check, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", nargs="*", default=list(GOALS))
    parser.add_argument("--backend", default="cuda", choices=["cuda", "metal", "cpu"])
    parser.add_argument(
        "--precision", choices=list(TOLERANCES), help="default: tf32, but bf16 for the large models"
    )
    parser.add_argument("--no-check", action="store_true", help="go straight to the timings")
    parser.add_argument("--no-torch-compile", action="store_true", help="it takes minutes")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.work) - set(known := dict.fromkeys([*RECIPES, *GOALS])):
        parser.error(f"there is no work {unknown.pop()!r}; choose among {', '.join(known)}")
    if options.backend == "cuda":
        precisions = {x: options.precision or ("bf16" if x in IN_BF16 else "tf32") for x in options.work}
    elif options.precision in (None, "fp32"):
        precisions = dict.fromkeys(options.work, "fp32")
    else:
        parser.error(f"backend {options.backend} has only fp32")
    exact = start(options.backend, "fp32")

    if not options.no_check:
        print(f"All {check_ops(exact)} ops agree with the reference.")
        for precision, name in itertools.product(dict.fromkeys(precisions.values()), MODELS):
            error = check_model(name, start(options.backend, precision), TOLERANCES[precision])
            print(f"{name} agrees in {precision}, to {error:.1g} of its gradient.")

    import torch
    from timing import table

    device = {"metal": "mps"}.get(options.backend, options.backend)
    if not getattr(torch, device).is_available():
        raise SystemExit(f"error: PyTorch {torch.__version__} cannot use {device}: install a build that can")
    rows = [["ms a step", "precision", *RIVALS, "tokens a second", "gain", "H100 goal"]]
    for name, precision in precisions.items():
        start(options.backend, precision)
        if name == "decode":
            race = decoding_race(device, precision)
        else:
            race = training_race(name, exact, device, precision, not options.no_torch_compile)
        goal = f"{GOALS[name]}x" if GOALS.get(name) else ""
        rows.append([name, precision, *timed(race, precision, options.rounds), goal])
        print(*rows[-1], sep="  ", file=sys.stderr)  # a later failure must not lose it
        del race
        torch.compiler.reset()  # with its graphs' memory, and its limit on compiling one function again
        gc.collect()
        torch.cuda.empty_cache()
    hardware = getattr(exact, "description", options.backend).removesuffix(", fp32")
    print(f"\n{hardware}, PyTorch {torch.__version__}\n\n{table(rows)}")


if __name__ == "__main__":
    main()
