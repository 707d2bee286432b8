"""Translation: sentence pairs, scored by sacreBLEU and chrF."""

import shlex
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import PositiveInt

from glassgrad import UserError
from glassgrad.experiments.batching import Batch, Examples, in_order
from glassgrad.experiments.data import (
    EncodedPairs,
    PairData,
    PairSettings,
    encode_pairs,
    load_pairs,
    read_pairs,
)
from glassgrad.experiments.settings import BatchSettings, SampleSettings, ScoreSettings, checked
from glassgrad.experiments.tasks.base import Model, Splits, Task, log_notes
from glassgrad.plugins.models.decoding import CutShortWarning
from glassgrad.plugins.models.tokenizers import TokenizerSettings

SAMPLES = 4


@dataclass(frozen=True)
class TranslationData(PairSettings):
    """The `data` keys of this task."""

    tokenizer: TokenizerSettings = field(default_factory=TokenizerSettings)
    max_length: PositiveInt = 256


def pair_lengths(pairs: EncodedPairs) -> np.ndarray:
    """The tokens in the longer sentence of each pair."""
    return np.maximum(pairs.source.lengths, pairs.target.lengths)


class PairExamples(Examples):
    """The pairs of one split, or those of them that `kept` lists."""

    def __init__(self, model: Model, pairs: EncodedPairs, kept: np.ndarray | None = None) -> None:
        self.model, self.pairs = model, pairs
        self.kept = np.arange(len(pairs)) if kept is None else kept
        longest = pair_lengths(pairs)[self.kept].max(initial=0)
        if longest >= model.config.max_length:  # known now, not at the first validation
            raise UserError(
                f"a sentence to evaluate on has {longest:,} tokens, and model.max_length is "
                f"{model.config.max_length}: split it, or train with a higher limit"
            )
        self.sizes = pairs.target.lengths[self.kept] + 1  # the end token is a target too

    def batch(self, indices: np.ndarray, shift: int = 0) -> Batch:
        """The chosen pairs, packed."""
        rows = self.kept[indices].tolist()
        return self.model.batch([self.pairs.source[i] for i in rows], [self.pairs.target[i] for i in rows])

    def following(self, earlier: np.ndarray, batch: Batch) -> Batch:
        """Tell the encoder's dropout how many source tokens came before, if the model asks."""
        if not hasattr(batch, "sources_before"):
            return batch
        return batch._replace(
            sources_before=np.array((self.pairs.source.lengths[self.kept[earlier]] + 1).sum())
        )


class Translation(Task):
    """Sentence pairs in any two languages."""

    job = "translate"

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = checked(TranslationData, data, "data")

    def start(self, model_class: type[Model], options: dict[str, Any]) -> tuple[Model, Splits]:
        """Train the tokenizers and size a new model to them."""
        # The true sizes come after the long work; any will do to check the other keys before it.
        checked(model_class.Config, options | {"source_vocab_size": 8, "target_vocab_size": 8}, "model")
        pairs = load_pairs(self.data, self.data.tokenizer)
        model = model_class.for_tokenizers(pairs.source_tokenizer, pairs.target_tokenizer, **options)
        return model, self._split(model, pairs)

    def splits(self, model: Model) -> Splits:
        """Encode the pairs with the model's tokenizers."""
        return self._split(model, load_pairs(self.data, (model.source_tokenizer, model.target_tokenizer)))

    def _split(self, model: Model, pairs: PairData) -> Splits:
        limit = min(self.data.max_length, model.config.max_length - 1)
        kept = np.flatnonzero(pair_lengths(pairs.train) <= limit)
        if not len(kept):
            raise UserError(f"every pair is over {limit} tokens: raise data.max_length and model.max_length")
        notes = list(pairs.notes)
        if long := len(pairs.train) - len(kept):
            notes.append(
                f"pairs left out of training for having over {limit} tokens (data.max_length): {long:,}"
            )
        train, validation = (PairExamples(model, pairs.train, kept), PairExamples(model, pairs.validation))
        test = PairExamples(model, pairs.test) if pairs.test else None
        return Splits(train, validation, test, pairs.digest, notes)

    def read(self, model: Model) -> Examples:
        """Every pair of the file."""
        pairs = read_pairs(self.data)
        encoded = encode_pairs(list(pairs), model.source_tokenizer, model.target_tokenizer)
        log_notes(pairs.notes)
        return PairExamples(model, encoded)

    def score(
        self, model: Model, examples: PairExamples, batching: BatchSettings, how: ScoreSettings
    ) -> dict[str, Any]:
        """BLEU and chrF against the references exactly as the file has them."""
        from sacrebleu.metrics import BLEU, CHRF

        count = sum(map(len, in_order(examples.sizes, batching)))
        sources, references = map(list, zip(*examples.pairs.texts[:count]))
        translations = model.translate(sources, beam=how.beam, length_penalty=how.length_penalty)
        metrics = {
            "bleu": BLEU(lowercase=how.lowercase, tokenize=how.tokenize, force=True),
            "chrf": CHRF(lowercase=how.lowercase),
        }
        scores = {name: metric.corpus_score(translations, [references]) for name, metric in metrics.items()}
        signatures = {f"{name}_signature": str(metric.get_signature()) for name, metric in metrics.items()}
        return {name: score.score for name, score in scores.items()} | signatures

    def samples(self, model: Model, splits: Splits, how: SampleSettings) -> list[dict[str, str]]:
        """Translations of `sample.sentences`, or of some that the model has not trained on."""
        assert isinstance(splits.validation, PairExamples)
        texts = splits.validation.pairs.texts
        gap = max(1, len(texts) // SAMPLES)
        sources = how.sentences or [source for source, _ in texts[gap // 2 :: gap][:SAMPLES]]
        with warnings.catch_warnings(action="ignore", category=CutShortWarning):  # young models ramble
            translations = model.translate(sources)
        return [{"input": source, "output": output} for source, output in zip(sources, translations)]

    def invitation(self, run: str, sample: dict[str, str]) -> str:
        """Pipe a sentence in."""
        return f"echo {shlex.quote(sample['input'])} | glassgrad translate {shlex.quote(run)}"
