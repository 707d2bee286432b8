"""From sentences to their translations: batching by length, beam search on a KV cache, and limits."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from glassgrad import Tensor, UserError, nn
from glassgrad.nn import functional as F
from glassgrad.plugins.models.beam_search import BeamSearch, Hypothesis
from glassgrad.plugins.models.decoding import Choice, CutShortWarning, decode, scores_of
from glassgrad.plugins.models.inference import infer
from glassgrad.plugins.models.options import check_count, check_size
from glassgrad.plugins.models.packing import Layout, Packed, bucket, fill

if TYPE_CHECKING:
    from glassgrad.plugins.models.transformer import Transformer

MOST_ROWS = 512  # a wide beam gets fewer sentences a batch
WIDEST_BEAM, LINES_NAMED = 4096, 10
Caches = Callable[[int, int], Sequence[nn.KVCache]]  # from rows and capacity; what they hold is never read


def next_log_probabilities(
    model: Transformer,
    target: Packed,
    memories: Sequence[nn.KeysAndValues],
    source_span: nn.Span,
    caches: Sequence[nn.KVCache],
) -> Tensor:
    """One step of the decoder: [rows, vocabulary]."""
    x = model.decode(target, memories, source_span, caches)
    return F.linear(x.squeeze(1), *model.output_layer()).log_softmax(-1)


def copy_slots(model: Transformer, caches: Sequence[nn.KVCache], sources: Tensor, targets: Tensor) -> None:
    """The same in every block's cache."""
    for cache in caches:
        cache.copy_slots(sources, targets)


def copy_rows(model: Transformer, old: Sequence[nn.KVCache], new: Sequence[nn.KVCache], rows: Tensor) -> None:
    """Fill smaller caches from some rows of larger ones."""
    for source, target in zip(chain(*old), chain(*new)):
        target.assign(source.index_select(0, rows))


class TargetDecoder:
    """Writes `beam` rows for each of `sentences`: the sources, then filler. Beams share their memory."""

    def __init__(
        self,
        model: Transformer,
        sources: list[list[int]],
        sentences: int,
        beam: int,
        capacity: int,
        make_caches: Caches,
    ) -> None:
        self.model, self.rows, self.length = model, sentences * beam, 0
        self.writers = np.zeros((self.rows, capacity), np.int32)  # the row that first wrote each cached entry
        self.make_caches, self.caches = make_caches, make_caches(self.rows, capacity)
        layout = Layout(sources, per_doubling=1)
        source = layout.pack(layout.ending_with(model.source_tokenizer.end_id))
        self.memories = infer(type(model).encode, model, source)
        self.span = nn.Span(*(fill(edge, sentences).repeat(beam) for edge in (layout.starts, layout.stops)))

    def start(self) -> np.ndarray:
        """Score the first token of each row."""
        return self.advance(Choice(np.full(self.rows, self.model.target_tokenizer.begin_id, np.int32)))

    def advance(self, choice: Choice) -> np.ndarray:
        """Append a token to each row, and score the next."""
        if choice.parents is not None:
            (self._inherit if len(choice.parents) == self.rows else self._narrow)(choice.parents)
        self.writers[:, self.length] = np.arange(self.rows)
        positions = np.full((self.rows, 1), self.length, np.int32)
        target = Packed(choice.tokens[:, None], positions, np.zeros_like(positions), positions + 1)
        self.length += 1
        return scores_of(
            infer(next_log_probabilities, self.model, target, self.memories, self.span, self.caches)
        )

    def _narrow(self, parents: np.ndarray) -> None:
        """Go on with fewer rows."""
        self.rows, old = len(parents), self.caches
        self.caches = self.make_caches(self.rows, self.writers.shape[1])
        infer(copy_rows, self.model, old, self.caches, parents)
        self.writers, self.span = self.writers[parents], nn.Span(*(edge[parents] for edge in self.span))

    def _inherit(self, parents: np.ndarray) -> None:
        """Give each row its parent's past. Beams share most of theirs, so only what differs is copied."""
        inherited = self.writers[parents]
        rows, positions = np.nonzero(inherited != self.writers)
        self.writers, capacity = inherited, inherited.shape[1]
        if len(rows):
            size = bucket(len(rows), per_doubling=1, step=self.rows)  # the filler repeats some copies
            sources, targets = (np.resize(x * capacity + positions, size) for x in (parents[rows], rows))
            infer(copy_slots, self.model, self.caches, sources, targets)


def translate(
    model: Transformer,
    lines: list[str],
    beam: int,
    length_penalty: float,
    batch_size: int,
    max_tokens: int | None,
) -> list[str]:
    """One translation for each line."""
    check_size(WIDEST_BEAM, beam=beam)
    check_count(batch_size=batch_size)
    if max_tokens is not None:
        check_count(max_tokens=max_tokens)
    if not math.isfinite(length_penalty):
        raise UserError(f"length_penalty must be a finite number, not {length_penalty!r}")

    longest = model.config.max_length - 1
    encoded = [model.source_tokenizer.encode(line.strip()) for line in lines]
    parts = [
        (line, ids[start : start + longest])
        for line, ids in enumerate(encoded)
        for start in range(0, len(ids), longest)
    ]
    order = sorted(range(len(parts)), key=lambda part: len(parts[part][1]))
    batch_size = min(batch_size, max(MOST_ROWS // beam, 1))
    found: dict[int, Hypothesis] = {}
    caches = lru_cache(3)(model.decoder.caches)  # neighbouring batches are alike, and new memory is slow
    for start in range(0, len(order), batch_size):
        chosen = order[start : start + batch_size]
        sources = [parts[part][1] for part in chosen]
        found.update(zip(chosen, best_hypotheses(model, sources, beam, length_penalty, max_tokens, caches)))

    outputs: list[list[int]] = [[] for _ in lines]
    for part, (line, _) in enumerate(parts):
        outputs[line] += found[part].ids
    split = {line for line, ids in enumerate(encoded) if len(ids) > longest}
    warn_of(split, f"over {longest} tokens (max_length), so translated in parts")
    unfinished = {parts[part][0] for part, hypothesis in found.items() if not hypothesis.ended}
    warn_of(unfinished, "translation cut short, as it had not ended at the limit (max_tokens)")
    # A byte-level vocabulary can spell a line break, which would put the output out of step.
    return [" ".join(model.target_tokenizer.decode(ids).splitlines()) for ids in outputs]


def best_hypotheses(
    model: Transformer,
    sources: list[list[int]],
    beam: int,
    length_penalty: float,
    max_tokens: int | None,
    caches: Caches,
) -> list[Hypothesis]:
    """The best hypothesis for each source of one batch. Sizes are rounded far up, to need few plans."""
    sentences = bucket(len(sources), per_doubling=2, step=1)
    limits = [min(max_tokens or 2 * len(ids) + 16, model.config.max_length) for ids in sources]
    search = BeamSearch(
        fill(np.array(limits), sentences), beam, length_penalty, model.target_tokenizer.end_id
    )
    capacity = bucket(max(limits), per_doubling=2)
    decoder = TargetDecoder(model, sources, sentences, beam, capacity, caches)
    for _ in decode(decoder, search):
        pass
    return search.best[: len(sources)]


def warn_of(lines: set[int], problem: str) -> None:
    """One warning that names the lines, counted from 1."""
    if lines:
        named = ", ".join(str(line + 1) for line in sorted(lines)[:LINES_NAMED])
        more = f" and {len(lines) - LINES_NAMED} more" if len(lines) > LINES_NAMED else ""
        warnings.warn(f"line{'s' * (len(lines) > 1)} {named}{more}: {problem}", CutShortWarning, stacklevel=4)
