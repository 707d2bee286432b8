"""The encoder-decoder of "Attention Is All You Need" (Vaswani et al. 2017)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

import glassgrad as gg
from glassgrad import Tensor, UserError, nn
from glassgrad.nn import functional as F
from glassgrad.plugins.models import translating
from glassgrad.plugins.models.blocks import Block, BlockConfig, Stack, initialise
from glassgrad.plugins.models.options import MOST_IDS, MOST_LAYERS, MOST_POSITIONS, check_choice, check_size
from glassgrad.plugins.models.packing import Ids, Layout, Packed
from glassgrad.plugins.models.positions import Sinusoidal
from glassgrad.plugins.models.tokenizers import Tokenizer, load_tokenizer


@dataclass(frozen=True, kw_only=True)
class TransformerConfig(BlockConfig):
    """The options of `Transformer`. docs/models.md says what each means."""

    source_vocab_size: int
    target_vocab_size: int
    encoder_blocks: int = 2
    decoder_blocks: int = 2
    share_embeddings: str = "none"
    max_length: int = 1024

    def __post_init__(self) -> None:
        super().__post_init__()
        check_size(
            MOST_IDS, source_vocab_size=self.source_vocab_size, target_vocab_size=self.target_vocab_size
        )
        check_size(MOST_LAYERS, encoder_blocks=self.encoder_blocks, decoder_blocks=self.decoder_blocks)
        check_size(MOST_POSITIONS, least=2, max_length=self.max_length)
        check_choice("none", "target", "all", share_embeddings=self.share_embeddings)


class PairBatch(NamedTuple):
    """Packed sentence pairs. From `target` to `weight`, each field has an entry for each target token."""

    source: Packed
    target: Packed  # what the decoder reads: the begin token, then the sentence
    source_span: nn.Span  # where the token's own source sentence lies
    labels: np.ndarray  # what it should write: the sentence, then the end token
    weight: np.ndarray  # 0 for filler
    sources_before: np.ndarray | int = 0  # source tokens in earlier parts of the same batch


class Transformer(gg.Model):
    """A translator. S and T count the source and target tokens of a whole packed batch."""

    name = "transformer"
    examples = [{"width": 32, "heads": 2}]  # options for `glassgrad check`
    Config = TransformerConfig
    block: type[Block] = Block
    config: TransformerConfig
    source_tokenizer: Tokenizer
    target_tokenizer: Tokenizer

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config)
        self.positions = Sinusoidal(config.max_length, config.width)
        self.target_embedding = nn.Embedding(config.target_vocab_size, config.width)
        self.source_embedding = self.target_embedding
        if config.share_embeddings != "all":
            self.source_embedding = nn.Embedding(config.source_vocab_size, config.width)
        self.encoder = Stack(config, config.encoder_blocks, block=self.block)
        self.decoder = Stack(config, config.decoder_blocks, cross=True, block=self.block)
        self.head = None
        if config.share_embeddings == "none":
            self.head = nn.Linear(config.width, config.target_vocab_size, bias=config.bias)
        initialise(self, config, config.decoder_blocks)

    @classmethod
    def for_tokenizers(cls, source: Tokenizer, target: Tokenizer, **options: Any) -> Self:
        """A new model for these vocabularies. `options` are fields of the config."""
        config = cls.Config(source_vocab_size=source.size, target_vocab_size=target.size, **options)
        if config.share_embeddings == "all" and source.digest != target.digest:
            raise UserError("share_embeddings=all needs one vocabulary for both languages; try target")
        model = cls(config)
        model.source_tokenizer, model.target_tokenizer = source, target
        return model

    def encode(self, source: Packed) -> list[nn.KeysAndValues]:
        """The source's keys and values for each block of the decoder."""
        x = self.positions(self.source_embedding(source.ids), source.positions)  # [S, width]
        x = self.encoder(x, nn.Span(source.start, source.stop))
        return [block.cross.project_memory(x) for block in self.decoder.blocks]

    def decode(
        self,
        target: Packed,
        memories: Sequence[nn.KeysAndValues],
        source_span: nn.Span,
        caches: Sequence[nn.KVCache] = (),
    ) -> Tensor:
        """The decoder's output, [T, width]; with caches, for one new token a row, [rows, 1, width]."""
        x = self.positions(self.target_embedding(target.ids), target.positions)
        span = nn.Span(target.start, target.stop)
        return self.decoder(x, span, caches, memories=memories, memory_span=source_span)

    def output_layer(self) -> tuple[Tensor, Tensor | None]:
        """The weight [vocabulary, width] and the bias that turn the decoder's output into logits."""
        if self.head is None:
            return self.target_embedding.weight, None
        return self.head.weight, self.head.bias

    def output_layers(self) -> dict[Any, np.ndarray | None]:
        """The head, or the embedding that it is tied to."""
        return {self.head or self.target_embedding: self.decoder.output_scale()}

    def teacher_forced(self, batch: PairBatch) -> Tensor:
        """The decoder's output when it reads the true targets: [T, width]."""
        with gg.rows_from(batch.sources_before):
            memories = self.encode(batch.source)
        return self.decode(batch.target, memories, batch.source_span)

    def forward(self, batch: PairBatch) -> Tensor:
        """Logits under teacher forcing: [T, vocabulary]."""
        return F.linear(self.teacher_forced(batch), *self.output_layer())

    def loss(self, batch: PairBatch, reduction: str = "mean") -> Tensor:
        """Cross-entropy in nats, over the real targets. Labels are smoothed only in training."""
        x, (weight, bias) = self.teacher_forced(batch), self.output_layer()
        smoothing = self.config.label_smoothing if self.training else 0.0
        return F.linear_cross_entropy(x, weight, batch.labels, bias, batch.weight, smoothing, reduction)

    def batch(self, sources: Sequence[Ids], targets: Sequence[Ids]) -> PairBatch:
        """Pack pairs of id sequences, adding the begin and end tokens."""
        if len(sources) != len(targets) or not len(sources):
            raise UserError(f"a batch needs pairs, not {len(sources)} sources and {len(targets)} targets")
        if (longest := max(map(len, [*sources, *targets]))) >= self.config.max_length:
            raise UserError(f"a sentence has {longest} tokens, and max_length is {self.config.max_length}")
        source, target = Layout(sources), Layout(targets)
        return PairBatch(
            source=source.pack(source.ending_with(self.source_tokenizer.end_id)),
            target=target.pack(target.beginning_with(self.target_tokenizer.begin_id), causal=True),
            source_span=nn.Span(target.spread(source.starts), target.spread(source.stops)),
            labels=target.ending_with(self.target_tokenizer.end_id),
            weight=target.spread(np.ones(len(targets), np.float32)),
        )

    def translate(
        self,
        sentences: str | Iterable[str],
        beam: int = 1,
        length_penalty: float = 1.0,
        batch_size: int = 32,
        max_tokens: int | None = None,
    ) -> Any:
        """The translation of a sentence, or a list with one for each sentence. A blank gives a blank.

        Hypotheses are ranked by log-probability over `length ** length_penalty`. A translation may take
        `max_tokens` tokens: by default twice its source's, and 16. One that needs more comes with a
        `CutShortWarning`, as does a source over `max_length`, which is translated in parts.
        """
        lines = [sentences] if isinstance(sentences, str) else list(sentences)
        translations = translating.translate(self, lines, beam, length_penalty, batch_size, max_tokens)
        return translations[0] if isinstance(sentences, str) else translations

    def save_assets(self, folder: Path) -> None:
        """Write both tokenizers."""
        self.source_tokenizer.save(folder, "source")
        self.target_tokenizer.save(folder, "target")

    def load_assets(self, folder: Path) -> None:
        """Read both tokenizers."""
        self.source_tokenizer = load_tokenizer(folder, "source")
        self.target_tokenizer = load_tokenizer(folder, "target")
