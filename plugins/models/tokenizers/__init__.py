"""Tokenizers: words, characters, subwords and GPT-2's, behind one interface."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from glassgrad import UserError
from glassgrad.plugins.models.tokenizers.base import DEFAULT_NAME, END, TextStream, Tokenizer
from glassgrad.plugins.models.tokenizers.gpt2 import GPT2Tokenizer
from glassgrad.plugins.models.tokenizers.lookup import Characters, Words
from glassgrad.plugins.models.tokenizers.subwords import Subwords

__all__ = [
    "Characters",
    "GPT2Tokenizer",
    "Subwords",
    "TextStream",
    "Tokenizer",
    "TokenizerSettings",
    "Words",
    "load_tokenizer",
    "train_tokenizer",
]


@dataclass(frozen=True)
class TokenizerSettings:
    """Which tokenizer to train."""

    kind: str = "subwords"
    """`subwords`, `words` or `characters`."""
    size: int | None = None
    """The most ids. Unset, it is 8,000 for subwords and has no limit for the others."""
    min_count: int = 1
    """Words and characters seen less often are unknown."""
    normalise: str = "punctuation"
    """How text is split into words; see `Words`."""

    def __post_init__(self) -> None:
        if self.kind not in ("subwords", "words", "characters"):
            raise UserError(f"the tokenizer's kind must be subwords, words or characters, not {self.kind!r}")
        if self.size is not None and not (isinstance(self.size, int) and END + 1 < self.size < 2**31):
            raise UserError(f"the tokenizer's size must be a whole number above {END + 1}, not {self.size!r}")
        if not isinstance(self.min_count, int) or self.min_count < 1:
            raise UserError(f"the tokenizer's min_count must be 1 or more, not {self.min_count!r}")


def train_tokenizer(texts: Iterable[str], settings: TokenizerSettings, sentences: bool = True) -> Tokenizer:
    """Train in one pass over `texts`: separate `sentences`, or else the parts of a running text."""
    if settings.kind == "words":
        return Words.train(texts, settings.size, settings.min_count, settings.normalise)
    if settings.kind == "characters":
        return Characters.train(texts, settings.size, settings.min_count)
    return Subwords.train(texts, settings.size, leading_space=sentences)


def load_tokenizer(folder: str | PathLike[str], name: str = DEFAULT_NAME) -> Tokenizer:
    """Read what `Tokenizer.save(folder, name)` wrote, or the tokenizer of a Hugging Face GPT-2 folder."""
    folder = Path(folder)
    described = folder / f"{name}.json"
    forms = [[described.name], ["tokenizer.json"], ["vocab.json", "merges.txt"]]
    if not any(all((folder / file).is_file() for file in form) for form in forms):
        raise UserError(f"{folder} has no tokenizer: it needs {', or '.join(map(' with '.join, forms))}")
    try:
        return _load_described(described) if described.is_file() else GPT2Tokenizer.from_folder(folder)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise UserError(f"the tokenizer in {folder} is damaged or of an unknown kind: {cause}") from error


def _load_described(path: Path) -> Tokenizer:
    fields = json.loads(path.read_bytes())
    match fields["kind"]:
        case "words":
            return Words(fields["tokens"], fields["normalise"])
        case "characters":
            return Characters(fields["tokens"])
        case "subwords":
            return Subwords(path.with_suffix(".model").read_bytes(), fields["leading_space"])
    raise ValueError(repr(fields["kind"]))
