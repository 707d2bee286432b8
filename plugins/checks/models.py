"""Checks of a model, on small instances with random weights: the mistakes that a falling loss hides."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import glassgrad as gg
from glassgrad import UserError, testing
from glassgrad.plugins.checks.findings import Check, Skip
from glassgrad.plugins.checks.inventory import started
from glassgrad.plugins.inspection.specimens import (
    batch_of,
    examples_of,
    job_of,
    made_up,
    small_model,
    training_step,
)
from glassgrad.plugins.models.decoding import Choice
from glassgrad.plugins.models.generating import TextDecoder
from glassgrad.plugins.models.lm import LanguageModel
from glassgrad.plugins.models.transformer import Transformer
from glassgrad.plugins.models.translating import TargetDecoder

LENGTHS = (7, 2, 4)
NOISE = 0.1  # added to every weight, so that no zero bias or zero adapter hides a mistake
OVERFIT_STEPS, OVERFIT_LR, OVERFIT_SHARE = 300, 1e-2, 0.1


def model_checks(kind: type[gg.Model], backend: str) -> Iterator[Check]:
    """Each check, on a new model for each of the class's `examples`."""
    build = partial(_each_example, kind, backend, _examples)
    try:
        build()
    except Exception:  # one finding, and not the same one from every check
        yield Check("builds", build, "__init__")
        return
    for title, verify, method in (
        ("repeatable in eval mode", _repeatable, "forward"),
        ("no look at the future", _causal, "forward"),
        ("no effect of padding", _padding, "loss"),
        ("cache equals full pass", _cache, "generate"),
        ("every parameter gets a gradient", _gradients, "loss"),
        ("compiled equals eager", _compiled, "loss"),
        ("overfits one batch", _overfits, "loss"),
        ("survives save and load", _saved, "__init__"),
    ):
        yield Check(title, partial(_each_example, kind, backend, verify), method)


def _each_example(kind: type[gg.Model], backend: str, verify: Callable[[Any], Any]) -> None:
    with gg.use_backend(started(backend)):
        for options in examples_of(kind):
            try:
                with _seeded(0):
                    verify(_scrambled(kind, options))
            except AssertionError as error:
                raise AssertionError(
                    f"{error}\nwith the options {options or 'left at their defaults'}"
                ) from None


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    before = gg.get_rng_state()
    gg.manual_seed(seed)
    try:
        yield
    finally:
        gg.set_rng_state(before)


def _scrambled(kind: type[gg.Model], options: Mapping[str, Any]) -> Any:
    model, rng = small_model(kind, options).eval(), np.random.default_rng(0)
    for parameter in model.parameters():
        parameter.assign(parameter.numpy() + NOISE * rng.standard_normal(parameter.shape))
    return model


def _examples(model: Any) -> list[tuple[Any, ...]]:
    return made_up(model, [min(length, getattr(model.config, "context", length)) for length in LENGTHS])


def _loss(model: Any, examples: list[tuple[Any, ...]]) -> np.ndarray:
    with gg.no_grad():
        return model.loss(batch_of(model, examples), reduction="sum").numpy()


def _logits(model: Any, example: tuple[Any, ...]) -> np.ndarray:
    """One row for each token that the decoder reads: a window's own, or the begin token and a target's."""
    *source, ids = example
    with gg.no_grad():
        logits = model(batch_of(model, [example]) if source else np.array([ids])).numpy()
    return logits.reshape(-1, logits.shape[-1])[: len(source) + len(ids)]


def _longest_text(model: Any) -> tuple[Any, ...]:
    if job_of(model) == "classify":
        raise Skip("a classifier reads no sequence")
    *source, ids = max(_examples(model), key=lambda example: len(example[-1]))
    return *source, ids if source else ids[:-1]


def _differ(found: np.ndarray, expected: np.ndarray) -> bool:
    try:
        testing.assert_close(found, expected)
    except AssertionError:
        return True
    return not np.isfinite(found).all()


def _repeatable(model: Any) -> None:
    first, second = (_loss(model, _examples(model)) for _ in range(2))
    if not np.isfinite(first):
        raise AssertionError(f"the loss of a new model is {first}")
    if _differ(second, first):
        raise AssertionError(
            f"one batch gives a loss of {first:.6g}, then {second:.6g}: is dropout still on?"
        )


def _causal(model: Any) -> None:
    *source, ids = example = _longest_text(model)
    logits = _logits(model, example)
    for place in range(len(ids)):
        changed = ids.copy()
        changed[place] = ids[place - 1]
        for row, found in enumerate(_logits(model, (*source, changed))[: len(source) + place]):
            if _differ(found, logits[row]):
                raise AssertionError(
                    f"changing the token at position {len(source) + place} moves the logits "
                    f"at position {row} by {np.abs(found - logits[row]).max():.3g}"
                )


def _padding(model: Any) -> None:
    examples = _examples(model)
    together, apart = _loss(model, examples), np.sum([_loss(model, [example]) for example in examples])
    if _differ(together, np.asarray(apart)):
        raise AssertionError(
            f"the summed loss of {len(examples)} examples is {together:.6g} in one batch, "
            f"but {apart:.6g} when each is alone"
        )


def _cache(model: Any) -> None:
    *source, ids = example = _longest_text(model)
    decoder: TargetDecoder | TextDecoder
    if isinstance(model, Transformer):
        decoder = TargetDecoder(model, [source[0].tolist()], 1, 1, len(ids) + 1, model.decoder.caches)
        given = 0
    elif isinstance(model, LanguageModel):
        given = min(3, len(ids))  # two are read together, and the last as a step
        decoder = TextDecoder(model, [ids[:given].tolist()], capacity=len(ids))
    elif source:
        raise Skip("only the decoding steps of a subclass of Transformer are known")
    else:
        return _greedy_text(model, ids)
    stepwise = [
        decoder.start(),
        *(decoder.advance(Choice(np.array([token], np.int32))) for token in ids[given:]),
    ]
    full = _logits(model, example)
    if source:  # a translator's steps give log-probabilities
        full = gg.tensor(full).log_softmax(-1).numpy()
    for place, (found,) in enumerate(stepwise, len(full) - len(stepwise)):
        if _differ(found, full[place]):
            gap = np.abs(found - full[place]).max()
            raise AssertionError(f"at position {place}, cached decoding and a full pass differ by {gap:.3g}")
    return None


def _greedy_text(model: Any, ids: np.ndarray) -> None:
    """For a model with a `generate` of its own: its greedy text is what full passes would choose."""
    for first in ids.tolist():
        chosen = [first]
        while len(chosen) < len(ids) and chosen[-1] != model.tokenizer.end_id:
            chosen.append(int(_logits(model, (np.array(chosen),))[-1].argmax()))
        found = model.generate(model.tokenizer.decode([first]), len(ids) - 1, temperature=0)
        if found != (expected := model.tokenizer.decode(chosen)):
            raise AssertionError(f"greedy generation gives {found!r}, but full passes give {expected!r}")


def _gradients(model: Any) -> None:
    model.loss(batch_of(model, _examples(model))).backward()
    trained = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    grads = {name: np.zeros(()) if grad is None else grad.numpy() for name, grad in trained.items()}
    if names := [name for name, grad in grads.items() if not np.isfinite(grad).all()]:
        raise AssertionError(f"the gradient is not finite for {', '.join(names)}")
    if names := [name for name, grad in grads.items() if not grad.any()]:
        raise AssertionError(f"no gradient reaches {', '.join(names)}")


def _compiled(model: Any) -> None:
    examples = _examples(model)
    with gg.no_grad():
        compiled = gg.compile(model.loss)(batch_of(model, examples), reduction="sum").numpy()
    if _differ(compiled, eager := _loss(model, examples)):
        raise AssertionError(f"the loss is {compiled:.6g} compiled, but {eager:.6g} eagerly")


def _overfits(model: Any) -> None:
    step, batch = gg.compile(training_step(model, OVERFIT_LR)), batch_of(model, _examples(model))
    first = step(batch).item()
    for _ in range(OVERFIT_STEPS):
        if (loss := step(batch).item()) < OVERFIT_SHARE * first:
            return
    raise AssertionError(
        f"{OVERFIT_STEPS} steps on one batch take the loss only from {first:.3g} to {loss:.3g}"
    )


def _saved(model: Any) -> None:
    examples = _examples(model)
    with tempfile.TemporaryDirectory() as folder:
        try:
            model.save(Path(folder, "model"))
            with _seeded(1):  # or a random value that was not saved would be drawn again
                loaded = gg.load(Path(folder, "model"))
        except UserError as error:
            raise AssertionError(str(error)) from None
        before, after = _loss(model, examples), _loss(loaded, _examples(loaded))
    if type(loaded) is not type(model):
        raise AssertionError(f"it is loaded as a {type(loaded).__name__}: give it a `name` of its own")
    if _differ(after, before):
        raise AssertionError(f"the loss is {before:.6g} before saving, but {after:.6g} after loading")
