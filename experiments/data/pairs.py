"""Where sentence pairs come from: one table, two aligned files, a public data set or the sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from pydantic import PositiveInt

from glassgrad import UserError
from glassgrad.experiments.data.files import existing, read_lines
from glassgrad.experiments.data.public import fetch
from glassgrad.experiments.data.splits import check_amount
from glassgrad.experiments.data.table import LeftOut, Table

SAMPLE = Path(__file__).with_name("sample_pairs.tsv")
_SAMPLE_NOTE = "using the built-in sample of model-written English-French pairs; set data.path for your own"
_LANGUAGES = {"tatoeba": ("fr",), "multi30k": ("fr", "de"), "multi30k_raw": ("fr", "de")}
_MULTI30K_FILES = {"multi30k": "tok/{}.lc.norm.tok.{}", "multi30k_raw": "raw/{}.{}.gz"}
_MULTI30K_SPLITS = {"train": "train", "validation": "val", "test": "test_2016_flickr"}

Pair = tuple[str, str]


@dataclass(frozen=True)
class PairSettings:
    """The `data.*` keys for sentence pairs. The user's own files win over `dataset`."""

    dataset: str | None = None
    """`tatoeba`, `multi30k` (lower-cased and tokenised) or `multi30k_raw`."""
    language: str = "fr"
    """The target language of `dataset`."""
    path: str | None = None
    """One table of pairs."""
    source: str | None = None
    """With `target`, two files whose lines correspond."""
    target: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    """`tab`, `comma`, `semicolon`, `bar` or one character. This and the next three are found if unset."""
    header: bool | None = None
    quotes: bool | None = None
    """Whether quotation marks round a field are CSV quoting, or else text."""
    columns: list[int | str] | None = None
    """The source and the target column, by name or counted from 1."""
    validation: float = 0.1
    """A share of the pairs if below 1, else a count. Multi30k keeps its own splits."""
    test: float = 0
    most_held_out: PositiveInt = 2000
    """The most pairs that a share comes to."""
    first: PositiveInt | None = None
    """Train on just the first pairs, hold out the next, and learn the vocabulary from all of those."""
    shared_vocabulary: bool = True

    def __post_init__(self) -> None:
        check_amount("validation", self.validation)
        check_amount("test", self.test)
        if self.columns is not None and len(self.columns) != 2:
            raise UserError(f"data.columns must be a list of two, such as [1,2], not {self.columns!r}")
        if (self.source is None) != (self.target is None):
            raise UserError("data.source and data.target go together: give both, or one table as data.path")
        if self.path is not None and self.source is not None:
            raise UserError("give data.path, or data.source with data.target, but not both")


class AlignedFiles:
    """Two files in which each line of one translates the same line of the other."""

    def __init__(self, source: Path, target: Path, encoding: str = "utf-8") -> None:
        self.paths, self._encoding = (source, target), encoding
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[Pair]:
        left_out = LeftOut()
        lengths = [0, 0]
        uneven = False  # blank lines at the end of one file shift nothing, so they pass
        files = (read_lines(path, self._encoding, counted=True) for path in self.paths)
        for number, lines in enumerate(zip_longest(*files), start=1):
            source, target = ((line or "").strip() for line in lines)
            lengths = [length if line is None else number for length, line in zip(lengths, lines)]
            if source and target:
                yield source, target
            elif source or target:
                uneven |= None in lines
                left_out.add("without both sentences", number)
        if uneven:
            counts = " and ".join(f"{path} has {length:,} lines" for path, length in zip(self.paths, lengths))
            raise UserError(f"aligned files must be equally long, but {counts}")
        self.notes = left_out.notes(self.paths[0])


class Pairs:
    """Pairs that stream from disk, as often as needed. After a pass, `notes` is for the user to read."""

    def __init__(self, reader: Table | AlignedFiles) -> None:
        self._reader = reader
        self.paths = (reader.path,) if isinstance(reader, Table) else reader.paths

    @property
    def notes(self) -> list[str]:
        """What was assumed, and how many rows were left out."""
        return [_SAMPLE_NOTE] * (self.paths == (SAMPLE,)) + self._reader.notes

    def __iter__(self) -> Iterator[Pair]:
        pairs = iter(self._reader)
        if (first := next(pairs, None)) is None:
            raise UserError("; ".join([f"{self.paths[0]} holds no sentence pairs", *self.notes]))
        yield first
        yield from pairs


def pair_files(settings: PairSettings) -> dict[str, tuple[Path, ...]]:
    """The files of `train`, and of `validation` and `test` where the data set has its own."""
    if settings.source is not None and settings.target is not None:
        return {"train": (_file(settings.source), _file(settings.target))}
    if settings.path is not None:
        return {"train": (_file(settings.path),)}
    if settings.dataset is None:
        return {"train": (SAMPLE,)}
    if settings.dataset not in _LANGUAGES:
        raise UserError(f"data.dataset must be one of {', '.join(_LANGUAGES)}, not {settings.dataset!r}")
    if settings.language not in (languages := _LANGUAGES[settings.dataset]):
        raise UserError(
            f"{settings.dataset} comes with data.language={' or '.join(languages)}, not "
            f"{settings.language!r}; give other pairs as data.path"
        )
    if settings.dataset == "tatoeba":
        return {"train": (fetch("tatoeba", "fra-eng.zip"),)}
    pattern = _MULTI30K_FILES[settings.dataset]
    return {
        split: tuple(fetch("multi30k", pattern.format(stem, side)) for side in ("en", settings.language))
        for split, stem in _MULTI30K_SPLITS.items()
    }


def read_pairs(settings: PairSettings, split: str = "train") -> Pairs:
    """All the pairs of the files that `settings` names. Only Multi30k has another `split`."""
    first, *second = pair_files(settings)[split]
    if second:
        return Pairs(AlignedFiles(first, second[0], settings.encoding))
    layout = (settings.separator, settings.header, settings.quotes, settings.columns)
    return Pairs(Table(first, settings.encoding, *layout))


def _file(path: str) -> Path:
    found = existing(path)
    if not found.is_file():
        raise UserError(f"{path} is not a file: give one table as data.path, or data.source with data.target")
    return found
