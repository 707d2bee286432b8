"""A model: the neural n-gram of Bengio et al. (2003). It has `generate`, so it trains on text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

import glassgrad as gg
from glassgrad import Tensor, nn
from glassgrad.nn import functional as F
from glassgrad.plugins.models.generating import Continuation, Request
from glassgrad.plugins.models.inference import infer
from glassgrad.plugins.models.lm import TextBatch
from glassgrad.plugins.models.options import check_activation, check_count
from glassgrad.plugins.models.packing import Ids, pad
from glassgrad.plugins.models.tokenizers import Tokenizer, load_tokenizer


@dataclass(frozen=True, kw_only=True)
class NGramConfig:
    """The `model` keys. conf/model/ngram.yaml says what each means."""

    vocab_size: int
    order: int = 3
    width: int = 16
    hidden: int = 32
    activation: str = "mish"
    context: int = 64

    def __post_init__(self) -> None:
        check_count(order=self.order, width=self.width, hidden=self.hidden, context=self.context)
        check_activation(self.activation)


class NGram(gg.Model):
    """Predicts a token from the embeddings of the last `order`, side by side."""

    name = "ngram"
    Config = NGramConfig
    tokenizer: Tokenizer

    def __init__(self, config: NGramConfig) -> None:
        super().__init__(config)
        self.embedding = nn.Embedding(config.vocab_size, config.width)
        self.hidden = nn.Linear(config.order * config.width, config.hidden)
        self.activation = nn.Activation(config.activation)
        self.head = nn.Linear(config.hidden, config.vocab_size)

    @classmethod
    def for_tokenizer(cls, tokenizer: Tokenizer, **options: Any) -> Self:
        """A new model for this vocabulary."""
        model = cls(NGramConfig(vocab_size=tokenizer.size, **options))
        model.tokenizer = tokenizer
        return model

    def forward(self, ids: Tensor | np.ndarray) -> Tensor:
        """The logits of each next token: [batch, T] -> [batch, T, vocabulary]."""
        (batch, length), order = ids.shape, self.config.order
        x = gg.cat([gg.zeros(batch, order - 1, self.config.width), self.embedding(ids)], 1)
        recent = gg.cat([x[:, shift : shift + length] for shift in range(order)], 2)
        return self.head(self.activation(self.hidden(recent)))

    def batch(self, windows: Sequence[Ids]) -> TextBatch:
        """Windows of T + 1 ids as inputs and targets. The filler after a short one has no weight."""
        lengths = np.array([len(window) for window in windows])
        ids = pad(windows, len(windows), lengths.max())
        weight = np.arange(1, lengths.max()) < lengths[:, None]
        return TextBatch(ids[:, :-1], ids[:, 1:], weight.astype(np.float32))

    def loss(self, batch: TextBatch, reduction: str = "mean") -> Tensor:
        """Cross-entropy over the real targets."""
        return F.cross_entropy(self(batch.inputs), batch.targets, mask=batch.weight, reduction=reduction)

    def stream(self, prompt: str = "", tokens: int = 100, **options: Any) -> Iterator[str]:
        """Up to `tokens` more tokens, a piece at a time, sampled as the built-in models do."""
        text = Continuation(self.tokenizer, prompt, Request(tokens=tokens, **options))
        while not text.finished:
            recent = np.array([text.ids[-self.config.order :]])
            text.extend(infer(type(self).forward, self, recent).numpy()[0, -1])
            yield text.take()

    def generate(
        self, prompt: Any = "", tokens: int = 100, include_prompt: bool = True, **options: Any
    ) -> Any:
        """A prompt with its continuation, or a list with one for each prompt."""
        if not isinstance(prompt, str):
            return [self.generate(each, tokens, include_prompt, **options) for each in prompt]
        return prompt * include_prompt + "".join(self.stream(prompt, tokens, **options))

    def save_assets(self, folder: Path) -> None:
        self.tokenizer.save(folder)

    def load_assets(self, folder: Path) -> None:
        self.tokenizer = load_tokenizer(folder)
