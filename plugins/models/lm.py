"""A decoder-only Transformer that predicts each next token."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

import glassgrad as gg
from glassgrad import Tensor, UserError, nn
from glassgrad.nn import functional as F
from glassgrad.plugins.models import generating, lora
from glassgrad.plugins.models.blocks import Block, BlockConfig, Stack, initialise
from glassgrad.plugins.models.generating import Request
from glassgrad.plugins.models.options import (
    MOST_IDS,
    MOST_LAYERS,
    MOST_POSITIONS,
    MOST_WIDTH,
    check_choice,
    check_count,
    check_positive,
    check_size,
)
from glassgrad.plugins.models.packing import Ids, pad
from glassgrad.plugins.models.positions import Learned, Rotary, Sinusoidal
from glassgrad.plugins.models.tokenizers import Tokenizer, load_tokenizer

# The options that can change without changing the shape or the meaning of any trained weight.
ADJUSTABLE = (
    "dropout",
    "attention_dropout",
    "embedding_dropout",
    "label_smoothing",
    "lora_rank",
    "lora_alpha",
)


@dataclass(frozen=True, kw_only=True)
class LanguageModelConfig(BlockConfig):
    """The options of `LanguageModel`. docs/models.md says what each means."""

    vocab_size: int
    context: int = 256
    blocks: int = 4
    positions: str = "learned"
    tie_embeddings: bool = True
    window: int | None = None
    qk_norm: bool = False
    lora_rank: int = 0
    lora_alpha: float | None = None
    activation: str = "gelu"
    init_std: float | None = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        check_size(MOST_IDS, vocab_size=self.vocab_size)
        check_size(MOST_POSITIONS, context=self.context)
        check_size(MOST_LAYERS, blocks=self.blocks)
        check_size(MOST_WIDTH, least=0, lora_rank=self.lora_rank)
        check_choice("learned", "sinusoidal", "rotary", positions=self.positions)
        if self.positions == "rotary" and self.head_width % 2:
            raise UserError(f"rotary positions need width / heads to be even, not {self.head_width}")
        if self.window is not None:
            check_count(window=self.window)
        if self.lora_alpha is not None:
            check_positive(lora_alpha=self.lora_alpha)


class TextBatch(NamedTuple):
    """Windows of text. Each field is [batch, T]."""

    inputs: np.ndarray
    targets: np.ndarray
    weight: np.ndarray  # 0 for filler


def _after_norm(rotate: Callable[[Tensor], Tensor] | None) -> Callable[[Tensor], Tensor]:
    """Bring each head's queries and keys to a mean square of 1 first, which keeps scores in bounds."""

    def prepare(x: Tensor) -> Tensor:
        x = F.rms_norm(x, x.shape[-1:])
        return rotate(x) if rotate else x

    return prepare


class LanguageModel(gg.Model):
    """A language model over words, characters or subwords."""

    name = "lm"
    examples: ClassVar[list[dict[str, Any]]] = [  # options for `glassgrad check`
        {"width": 32, "heads": 2, "blocks": 2, "context": 32},
        {"width": 32, "heads": 2, "blocks": 1, "positions": "rotary", "norm": "rms", "window": 3},
    ]
    Config: ClassVar[type[LanguageModelConfig]] = LanguageModelConfig
    block: ClassVar[type[Block]] = Block
    config: LanguageModelConfig
    tokenizer: Tokenizer

    def __init__(self, config: LanguageModelConfig) -> None:
        super().__init__(config)
        self.embedding = nn.Embedding(config.vocab_size, config.width)
        self.positions: nn.Module
        if config.positions == "rotary":
            self.positions = Rotary(config.context, config.head_width)
        elif config.positions == "learned":
            self.positions = Learned(config.context, config.width)
        else:
            self.positions = Sinusoidal(config.context, config.width)
        self.decoder = Stack(config, config.blocks, block=self.block)
        self.head = None if config.tie_embeddings else nn.Linear(config.width, config.vocab_size, bias=False)
        initialise(self, config, config.blocks)
        self._renew_adapters()

    @classmethod
    def for_tokenizer(cls, tokenizer: Tokenizer, **options: Any) -> Self:
        """A new model for this vocabulary. `options` are fields of the config."""
        model = cls(cls.Config(vocab_size=tokenizer.size, **options))
        model.tokenizer = tokenizer
        return model

    def decode(
        self, ids: Tensor | np.ndarray, positions: Tensor | None = None, caches: Sequence[nn.KVCache] = ()
    ) -> Tensor:
        """The last block's output: [batch, T] -> [batch, T, width]. Positions count from 0 unless given."""
        if (length := ids.shape[-1]) > self.config.context:
            raise UserError(f"{length} tokens do not fit in the model's context of {self.config.context}")
        if positions is None:
            with gg.use_backend(self.backend):
                positions = gg.arange(length).unsqueeze(0)
        x, rotate = self.embedding(ids), None
        if isinstance(self.positions, Rotary):
            rotate = self.positions(positions)
        else:
            x = self.positions(x, positions)
        if self.config.qk_norm:
            rotate = _after_norm(rotate)
        stop = positions + 1
        start = 0 if self.config.window is None else stop - self.config.window
        return self.decoder(x, nn.Span(start, stop), caches, rotate)

    def output_weight(self) -> Tensor:
        """What turns the last block's output into logits: [vocabulary, width]."""
        return (self.embedding if self.head is None else self.head).weight

    def output_layers(self) -> dict[Any, np.ndarray | None]:
        """The head, or the embedding that it is tied to."""
        return {self.head or self.embedding: self.decoder.output_scale()}

    def quantize(self, kind: str) -> Self:
        """Merge any adapters first."""
        return super(LanguageModel, self.set_options(lora_rank=0)).quantize(kind)

    def forward(self, ids: Tensor | np.ndarray) -> Tensor:
        """The logits of each next token: [batch, T] -> [batch, T, vocabulary]."""
        return F.linear(self.decode(ids), self.output_weight())

    def loss(self, batch: TextBatch, reduction: str = "mean") -> Tensor:
        """Cross-entropy in nats, over the real targets. Labels are smoothed only in training."""
        x, weight = self.decode(batch.inputs), self.output_weight()
        smoothing = self.config.label_smoothing if self.training else 0.0
        return F.linear_cross_entropy(x, weight, batch.targets, None, batch.weight, smoothing, reduction)

    def batch(self, windows: np.ndarray | Sequence[Ids], rows: int | None = None) -> TextBatch:
        """Windows of up to T + 1 ids as inputs and targets, padded to the longest and to `rows`."""
        lengths = np.zeros(rows or len(windows), int)
        lengths[: len(windows)] = [len(window) for window in windows]
        if lengths.max(initial=0) < 2:
            raise UserError("a batch needs a window of at least two tokens")
        ids = pad(windows, len(lengths), lengths.max())
        weight = np.arange(1, lengths.max()) < lengths[:, None]
        return TextBatch(ids[:, :-1], ids[:, 1:], weight.astype(np.float32))

    def generate(
        self,
        prompt: str | Iterable[str] = "",
        tokens: int = 100,
        *,
        include_prompt: bool = True,
        batch_size: int = 16,
        **options: Any,
    ) -> Any:
        """The prompt with up to `tokens` more tokens, or a list with one such text for each prompt.

        `options` are `temperature` (0 is greedy), `top_k`, `top_p`, `repetition_penalty`, `stop`
        (strings that end the text, and are left out of it), `stop_at_end` and `seed`.
        """
        prompts = [prompt] if isinstance(prompt, str) else list(prompt)
        texts = generating.generate(self, prompts, Request(tokens=tokens, **options), batch_size)
        if include_prompt:
            texts = [start + text for start, text in zip(prompts, texts)]
        return texts[0] if isinstance(prompt, str) else texts

    def stream(self, prompt: str = "", tokens: int = 100, **options: Any) -> Iterator[str]:
        """The continuation that `generate` gives, a piece at a time. No piece splits a character."""
        return generating.stream(self, prompt, Request(tokens=tokens, **options))

    def set_options(self, **changes: Any) -> Self:
        """Change dropout, label smoothing or adapters, to fine-tune. What the model computes stays the same.

        If the LoRA settings change, any adapters so far are merged into the weights first.
        """
        for name, value in changes.items():
            if not hasattr(self.config, name):
                raise UserError(f"this model has no option {name!r}")
            if name not in ADJUSTABLE and value != (trained := getattr(self.config, name)):
                raise UserError(f"{name} cannot be {value!r}: these weights were trained with {trained!r}")
        if "dropout" in changes:  # it stands for all three, as in a new config
            changes = {"attention_dropout": None, "embedding_dropout": None} | changes
        old, new = self.config, dataclasses.replace(self.config, **changes)
        self.config = new
        self.decoder.set_dropout(new)
        if (old.lora_rank, old.lora_alpha) != (new.lora_rank, new.lora_alpha):
            self._renew_adapters()
        return self

    def _renew_adapters(self) -> None:
        rank = self.config.lora_rank
        with gg.use_backend(self.backend):
            lora.merge(self.decoder)
            self.requires_grad_(not rank)
            if rank:
                lora.adapt(self.decoder, rank, self.config.lora_alpha or rank)

    def save_assets(self, folder: Path) -> None:
        """Write the tokenizer."""
        self.tokenizer.save(folder)

    def load_assets(self, folder: Path) -> None:
        """Read the tokenizer."""
        self.tokenizer = load_tokenizer(folder)
