"""Sentence pairs as token ids: split, tokenised once, and memory-mapped."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, compress, islice
from pathlib import Path

import numpy as np

from glassgrad import UserError
from glassgrad.experiments.data.cache import made_once, mapped
from glassgrad.experiments.data.files import digest_of
from glassgrad.experiments.data.pairs import Pair, Pairs, PairSettings, pair_files, read_pairs
from glassgrad.experiments.data.progress import progress
from glassgrad.experiments.data.splits import (
    SPLITS,
    UNUSED,
    held_out,
    sentence_keys,
    split_by_source,
    split_in_order,
)
from glassgrad.plugins.models.tokenizers import Tokenizer, TokenizerSettings, load_tokenizer, train_tokenizer

_SIDES = ("source", "target")
_PAIRS_AT_ONCE = 4096

Tokenizers = tuple[Tokenizer, Tokenizer]


class Sentences:
    """Sentences of ids, end to end in one array, with no begin or end ids."""

    def __init__(self, ids: np.ndarray, lengths: np.ndarray) -> None:
        self.ids, self.lengths = ids, lengths
        self.starts = np.cumsum(lengths, dtype=np.int64) - lengths

    @classmethod
    def encode(cls, texts: Iterable[str], tokenizer: Tokenizer) -> "Sentences":
        """Tokenise in memory."""
        rows = tokenizer.encode_batch(texts)
        return cls(np.fromiter(chain.from_iterable(rows), np.int32), np.fromiter(map(len, rows), np.int32))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        start = self.starts[index]
        return self.ids[start : start + self.lengths[index]]


@dataclass(frozen=True)
class EncodedPairs:
    """One split. Held-out splits keep their `texts` as they were read, to score against."""

    source: Sentences
    target: Sentences
    texts: Sequence[Pair] = ()

    def __len__(self) -> int:
        return len(self.source)


@dataclass(frozen=True)
class PairData:
    """All that a translation run needs of its data. `notes` is for the user to read."""

    source_tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    train: EncodedPairs
    validation: EncodedPairs
    test: EncodedPairs | None
    digest: str
    notes: list[str]


def encode_pairs(pairs: Iterable[Pair], source: Tokenizer, target: Tokenizer) -> EncodedPairs:
    """Tokenise pairs in memory."""
    texts = list(pairs)
    return EncodedPairs(
        Sentences.encode((pair[0] for pair in texts), source),
        Sentences.encode((pair[1] for pair in texts), target),
        texts,
    )


def load_pairs(settings: PairSettings, tokenizer: TokenizerSettings | Tokenizers) -> PairData:
    """Read, split and tokenise, with a model's own tokenizers or with ones trained on the training split."""
    files = list(chain.from_iterable(pair_files(settings).values()))
    digest = digest_of(files)
    key = digest, [file.name for file in files], replace(settings, path=None, source=None, target=None)
    pairs = cache(lambda: _SplitPairs(settings))
    if isinstance(tokenizer, TokenizerSettings):
        kind = tokenizer
        folder = made_once((key, kind), lambda folder: _write_tokenizers(folder, pairs(), settings, kind))
        source = load_tokenizer(folder, "source")
        tokenizer = (source, source if settings.shared_vocabulary else load_tokenizer(folder, "target"))
    # By the tokenizers themselves, so that a resumed run finds what its start made.
    digests = [side.digest for side in tokenizer]
    folder = made_once((key, digests), lambda folder: _write_corpus(folder, pairs(), tokenizer))
    described = json.loads((folder / "corpus.json").read_bytes())
    train, validation, test = (_read_split(folder, split, described["texts"][split]) for split in SPLITS)
    return PairData(*tokenizer, train, validation, test or None, digest, described["notes"])


class _SplitPairs:
    """Streams the training pairs, and keeps the few held-out ones in memory."""

    def __init__(self, settings: PairSettings) -> None:
        readers = {split: read_pairs(settings, split) for split in pair_files(settings)}
        self._pairs = readers["train"]
        keys = sentence_keys(source for source, _ in progress(self._pairs, "reading", "pairs"))
        self.notes = list(self._pairs.notes)  # of this whole pass: later ones stop early
        if len(readers) > 1:
            self._places = split_in_order(len(keys), settings.first or len(keys), 0, 0)
            self.held = {split: list(readers[split]) for split in SPLITS[1:]}
            self.notes += [note for split in SPLITS[1:] for note in readers[split].notes]
        else:
            self._places = _places(keys, settings, self._pairs)
            self.held = {split: list(self.of(split)) for split in SPLITS[1:]}

    def of(self, split: str) -> Iterator[Pair]:
        chosen = self._places == SPLITS.index(split)
        return compress(self._pairs, chosen.tobytes().rstrip(b"\0"))


def _places(keys: np.ndarray, settings: PairSettings, pairs: Pairs) -> np.ndarray:
    total = min(len(keys), settings.first or len(keys))
    counts = [
        held_out(amount, total, settings.most_held_out) for amount in (settings.validation, settings.test)
    ]
    if settings.first:
        places = split_in_order(len(keys), settings.first, *counts)
    else:
        places = split_by_source(keys, *counts)
    sizes = np.bincount(places, minlength=UNUSED)
    if any(wanted and not size for wanted, size in zip([1, *counts], sizes)):
        raise UserError(
            f"{pairs.paths[0]} has {len(keys):,} pairs with {len(np.unique(keys)):,} different sources, too "
            f"few to train on {settings.first or 'some'} and hold out {sum(counts):,}: give more pairs, or "
            "lower data.validation"
        )
    return places


def _write_corpus(folder: Path, pairs: _SplitPairs, tokenizer: Tokenizers) -> None:
    _write_split(folder, "train", progress(pairs.of("train"), "tokenising", "pairs"), tokenizer)
    for split, held in pairs.held.items():
        _write_split(folder, split, held, tokenizer)
    described = {"notes": pairs.notes, "texts": {"train": [], **pairs.held}}
    (folder / "corpus.json").write_text(json.dumps(described), encoding="utf-8")


def _write_tokenizers(
    folder: Path, pairs: _SplitPairs, settings: PairSettings, kind: TokenizerSettings
) -> None:
    def train(*sides: int) -> Tokenizer:
        seen = chain(pairs.of("train"), pairs.held["validation"] if settings.first else ())
        texts = (pair[side] for pair in progress(seen, "learning a vocabulary", "pairs") for side in sides)
        return train_tokenizer(texts, kind)

    if settings.shared_vocabulary:
        train(0, 1).save(folder, "source")
    else:
        train(0).save(folder, "source")
        train(1).save(folder, "target")


def _write_split(folder: Path, split: str, pairs: Iterable[Pair], tokenizers: Tokenizers) -> None:
    pairs = iter(pairs)
    while True:
        batch = encode_pairs(islice(pairs, _PAIRS_AT_ONCE), *tokenizers)
        for side, sentences in zip(_SIDES, (batch.source, batch.target)):
            for part, values in {"ids": sentences.ids, "lengths": sentences.lengths}.items():
                with (folder / f"{split}.{side}.{part}").open("ab") as file:
                    file.write(values.tobytes())
        if len(batch) < _PAIRS_AT_ONCE:
            return


def _read_split(folder: Path, split: str, texts: list[list[str]]) -> EncodedPairs:
    source, target = (
        Sentences(*(mapped(folder / f"{split}.{side}.{part}", np.int32) for part in ("ids", "lengths")))
        for side in _SIDES
    )
    return EncodedPairs(source, target, [(source_text, target_text) for source_text, target_text in texts])
