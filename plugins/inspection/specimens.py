"""A small model of any class, made-up data for any model, and a training step: things to look at."""

import math
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import glassgrad as gg
from glassgrad import Tensor, UserError, nn
from glassgrad.plugins.models.tokenizers import Characters

FIRST_ORDINARY_ID = 3
PICTURE = (28, 28)


def job_of(model: Any) -> str:
    """What a model, or a model class, is for: `translate`, `generate` or `classify`."""
    jobs = ("translate", "generate", "classify")
    if job := next((job for job in jobs if hasattr(model, job)), None):
        return job
    raise UserError(f"the model has none of the methods {', '.join(jobs)}, so no data fits it")


def small_model(kind: Any, options: Mapping[str, Any]) -> Any:
    """A new model with these config options. If it reads text, its tokens are the lower-case letters."""
    letters = Characters(string.ascii_lowercase + " ")
    match job_of(kind):
        case "translate":
            return kind.for_tokenizers(letters, letters, **options)
        case "generate":
            return kind.for_tokenizer(letters, **options)
    return kind(kind.Config(**options))


def examples_of(kind: Any) -> Sequence[Mapping[str, Any]]:
    """The config options that a model class lists as its `examples`, or else its defaults."""
    return getattr(kind, "examples", None) or [{}]


def made_up(model: Any, lengths: Sequence[int]) -> list[tuple[Any, ...]]:
    """An example for each length: a pair of sentences, a window of text, or a picture and its label.

    No token comes twice until the vocabulary runs out, so even a bigram model can learn them by heart.
    """
    rng = np.random.default_rng(0)

    def sentences(tokenizer: Any, lengths: Sequence[int]) -> list[np.ndarray]:
        ids = np.resize(rng.permutation(np.arange(FIRST_ORDINARY_ID, tokenizer.size)), sum(lengths))
        return np.split(ids, np.cumsum(lengths)[:-1])

    match job_of(model):
        case "translate":
            sources = sentences(model.source_tokenizer, lengths)
            return list(zip(sources, sentences(model.target_tokenizer, lengths[::-1])))
        case "generate":
            return [(ids,) for ids in sentences(model.tokenizer, [length + 1 for length in lengths])]
    pixels = getattr(model.config, "inputs", math.prod(PICTURE))
    shape = PICTURE if pixels == math.prod(PICTURE) else (pixels,)
    return [(rng.integers(0, 256, shape, np.uint8), n % model.config.classes) for n in range(len(lengths))]


def batch_of(model: Any, examples: Sequence[tuple[Any, ...]]) -> Any:
    """The model's own batch of what `made_up` gave."""
    fields = [list(field) for field in zip(*examples)]
    return model.batch(*(map(np.array, fields) if job_of(model) == "classify" else fields))


def training_step(model: Any, lr: float = 1e-3) -> Callable[[Any], Tensor]:
    """A function from a batch to its loss, that also does backward, clipping and an AdamW update."""
    optimiser = gg.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=lr)

    def step(batch: Any) -> Tensor:
        loss = model.loss(batch)
        loss.backward()
        optimiser.step(max_norm=1.0)
        optimiser.zero_grad()
        return loss

    return step


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch dropout off for a block."""
    was_training = model.training
    model.eval()
    try:
        yield
    finally:
        model.train(was_training)
