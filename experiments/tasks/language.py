"""Language modelling: predict each next token in windows of running text."""

import math
import shlex
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import PositiveInt

import glassgrad as gg
from glassgrad import UserError
from glassgrad.experiments.batching import Batch, Examples
from glassgrad.experiments.data import TextData, TextSettings, load_text
from glassgrad.experiments.settings import BatchSettings, SampleSettings, ScoreSettings, checked
from glassgrad.experiments.tasks.base import Model, Splits, Task, log_notes
from glassgrad.plugins.models.gpt2 import pretrained_tokenizer
from glassgrad.plugins.models.tokenizers import TokenizerSettings

# The default prompt is the first few words, found in the first few tokens.
PROMPT_WORDS = 3
OPENING_TOKENS = 32


@dataclass(frozen=True)
class LanguageData(TextSettings):
    """The `data` keys of this task."""

    tokenizer: TokenizerSettings = field(default_factory=TokenizerSettings)
    limit: PositiveInt | None = None
    context: PositiveInt | None = None
    stride: PositiveInt | None = None


class TrainingWindows(Examples):
    """Whole windows, `stride` tokens apart. They move each epoch, so every window can come up."""

    def __init__(self, model: Model, tokens: np.ndarray, context: int, stride: int) -> None:
        self.model, self.tokens, self.stride = model, tokens, stride
        self.offsets = np.arange(context + 1)
        self.places = len(tokens) - context
        self.sizes = np.broadcast_to(context, math.ceil(self.places / stride))

    def batch(self, indices: np.ndarray, shift: int = 0) -> Batch:
        """The chosen windows, each with the token after it."""
        starts = (indices * self.stride + shift % self.stride) % self.places
        return self.model.batch(self.tokens[starts[:, None] + self.offsets])


class EvaluationWindows(Examples):
    """Windows that do not overlap, so each token but the first is predicted exactly once."""

    def __init__(self, model: Model, tokens: np.ndarray, context: int) -> None:
        if len(tokens) < 2:
            raise UserError(f"evaluating takes at least 2 tokens, and the text gives {len(tokens)}")
        self.model, self.tokens, self.context = model, tokens, context
        self.sizes = np.minimum(context, len(tokens) - 1 - np.arange(0, len(tokens) - 1, context))

    def batch(self, indices: np.ndarray, shift: int = 0) -> Batch:
        """The chosen windows; the text's last may be short."""
        return self.model.batch([self.tokens[i : i + self.context + 1] for i in indices * self.context])


class LanguageModelling(Task):
    """Words, characters or subwords of a file or a folder."""

    job = "generate"

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = checked(LanguageData, data, "data")

    def start(self, model_class: type[Model], options: dict[str, Any]) -> tuple[Model, Splits]:
        """Load `model.pretrained`, or else train a tokenizer and size a new model to it."""
        options = dict(options)
        pretrained, from_scratch = options.pop("pretrained", None), options.pop("from_scratch", False)
        if pretrained:  # a null then leaves a key as the pretrained model, or else GPT-2, has it
            options = {key: value for key, value in options.items() if value is not None}
        if pretrained and not from_scratch:
            model = gg.load(pretrained)
            if not hasattr(model, "set_options") or model.quantized():
                raise UserError(f"{pretrained} cannot be fine-tuned: it is quantised, or no language model")
            return model.set_options(**options), self.splits(model)
        # The true size comes after the long work; any will do to check the other keys before it.
        checked(model_class.Config, options | {"vocab_size": 8}, "model")
        text = load_text(self.data, pretrained_tokenizer(pretrained) if pretrained else self.data.tokenizer)
        model = model_class.for_tokenizer(text.tokenizer, **options)
        return model, self._split(model, text)

    def splits(self, model: Model) -> Splits:
        """Encode the text with the model's tokenizer."""
        return self._split(model, load_text(self.data, model.tokenizer))

    def _context(self, model: Model) -> int:
        context = self.data.context or model.config.context
        if context > model.config.context:
            raise UserError(f"data.context is {context}, but the model's context is {model.config.context}")
        return context

    def _split(self, model: Model, text: TextData) -> Splits:
        context, tokens = self._context(model), text.tokens[: self.data.limit]
        held_out = len(text.validation)
        if self.data.validation < 1:  # a share, which is of what the limit leaves
            held_out = held_out * len(tokens) // len(text.tokens)
        boundary = max(len(tokens) - held_out, 0)
        if boundary <= context:
            key = "data.context" if self.data.context else "model.context"
            raise UserError(
                f"a window takes {context + 1} tokens, and only {boundary} are there to train on: "
                f"give more text, or lower {key}"
            )
        train = TrainingWindows(model, tokens[:boundary], context, self.data.stride or context)
        if self.data.validation:
            validation = EvaluationWindows(model, tokens[boundary:], context)
            return Splits(train, validation, None, text.digest, text.notes)
        notes = [*text.notes, "nothing is held out, so validation is on the training windows"]
        return Splits(train, train, None, text.digest, notes)

    def read(self, model: Model) -> Examples:
        """The whole text."""
        text = load_text(self.data, model.tokenizer)
        log_notes(text.notes)
        return EvaluationWindows(model, text.tokens, self._context(model))

    def score(
        self, model: Model, examples: Any, batching: BatchSettings, how: ScoreSettings
    ) -> dict[str, Any]:
        """Nothing: the loss is this task's figure."""
        return {}

    def samples(self, model: Model, splits: Splits, how: SampleSettings) -> list[dict[str, str]]:
        """A continuation of `sample.prompt`, with the same random draws each time."""
        assert isinstance(splits.train, TrainingWindows)
        opening = model.tokenizer.decode(splits.train.tokens[:OPENING_TOKENS].tolist())
        prompt = " ".join(opening.split()[:PROMPT_WORDS]) if how.prompt is None else how.prompt
        text = model.generate(prompt, how.tokens, temperature=how.temperature, seed=0, include_prompt=False)
        return [{"input": prompt, "output": text}]

    def show(self, sample: dict[str, str]) -> str:
        """The prompt runs on into its continuation."""
        return sample["input"] + sample["output"]

    def invitation(self, run: str, sample: dict[str, str]) -> str:
        """Continue the same prompt."""
        return f"glassgrad generate {shlex.quote(run)} --prompt={shlex.quote(sample['input'])} --tokens 200"
