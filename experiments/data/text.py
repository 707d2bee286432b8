"""Running text as token ids: from a file, a folder, a public data set or the sample."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path

import numpy as np

from glassgrad import UserError
from glassgrad.experiments.data.cache import made_once, mapped
from glassgrad.experiments.data.files import digest_of, existing, read_blocks, unpacked_name
from glassgrad.experiments.data.progress import progress
from glassgrad.experiments.data.public import fetch
from glassgrad.experiments.data.splits import check_amount, held_out
from glassgrad.plugins.models.tokenizers import Tokenizer, TokenizerSettings, load_tokenizer, train_tokenizer

TEXT_SUFFIXES = {".txt", ".text", ".md", ".markdown", ".rst", ".org", ".adoc", ".tex"}
_DATA_SETS = {"timemachine": "timemachine.txt", "tinyshakespeare": "input.txt"}
_SAMPLE_NOTE = (
    "using the built-in sample, the help topics that come with Python; set data.path for your own text"
)
_OUTPUT_MARKS = ("run.json", "sweep.json", "model.safetensors")

_BLOCK = 2**14  # characters
_BLOCKS_AT_ONCE = 64
_UP_TO_LAST_WORD_END = re.compile(r".*\S(?=[ \n])", re.DOTALL)  # no tokenizer joins across such a place


@dataclass(frozen=True)
class TextSettings:
    """The `data.*` keys for running text. `path` wins over `dataset`."""

    dataset: str | None = None
    """`timemachine` or `tinyshakespeare`."""
    path: str | None = None
    """A file, or a folder whose text files are read at any depth, in order of name."""
    pattern: str | None = None
    """Which files of a folder to read instead, as in `*.py`."""
    encoding: str = "utf-8"
    validation: float = 0.1
    """How much to hold out at the end: a share if below 1, else a count of tokens."""

    def __post_init__(self) -> None:
        check_amount("validation", self.validation)


@dataclass(frozen=True)
class TextData:
    """A text's ids, on disk: all of them, and the two parts. The end id stands between files."""

    tokenizer: Tokenizer
    tokens: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    digest: str
    notes: list[str]


def load_text(settings: TextSettings, tokenizer: TokenizerSettings | Tokenizer) -> TextData:
    """Read and tokenise, with a model's own tokenizer or with one trained on this text."""
    files, notes = _text_files(settings)
    digest = digest_of(files)
    if isinstance(tokenizer, TokenizerSettings):
        learn = partial(_write_tokenizer, files, settings, tokenizer)
        tokenizer = load_tokenizer(made_once((digest, settings.encoding, tokenizer), learn))
    # By the tokenizer itself, so that a resumed run finds what its start made.
    key = (digest, settings.encoding, tokenizer.digest)
    folder = made_once(key, partial(_write_tokens, files, settings, tokenizer))
    tokens = mapped(folder / "tokens", _id_type(tokenizer))
    cut = len(tokens) - held_out(settings.validation, len(tokens))
    if cut < 2:
        raise UserError(
            f"{settings.path or settings.dataset} is {len(tokens):,} tokens long, which leaves too little "
            f"beside data.validation={settings.validation}"
        )
    return TextData(tokenizer, tokens, tokens[:cut], tokens[cut:], digest, notes)


def _text_files(settings: TextSettings) -> tuple[list[Path], list[str]]:
    if settings.path is not None:
        path = existing(settings.path)
        if path.is_dir():
            return _folder_files(path, settings.pattern)
        if not path.is_file():
            raise UserError(f"{path} can be read only once: save it to a file first")
        return [path], []
    if settings.dataset is None:
        return [_sample()], [_SAMPLE_NOTE]
    if settings.dataset not in _DATA_SETS:
        raise UserError(f"data.dataset must be one of {', '.join(_DATA_SETS)}, not {settings.dataset!r}")
    return [fetch(settings.dataset, _DATA_SETS[settings.dataset])], []


def _folder_files(folder: Path, pattern: str | None) -> tuple[list[Path], list[str]]:
    chosen: list[Path] = []
    others: list[Path] = []
    for path in _files_below(folder):
        is_text = path.match(pattern) if pattern else unpacked_name(path).suffix in TEXT_SUFFIXES
        (chosen if is_text else others).append(path)
    wanted = pattern or ", ".join(sorted(TEXT_SUFFIXES))
    if not chosen:
        raise UserError(f"{folder} has no text files ({wanted}): choose others with data.pattern")
    note = f"{folder}: read {len(chosen):,} of {len(chosen) + len(others):,} files"
    return chosen, [f"{note}; data.pattern chooses others, such as {others[0].name}" if others else note]


def _files_below(folder: Path) -> Iterator[Path]:
    """In order of name, without hidden files or what training leaves: `data.path=.` holds the run too."""
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.name.startswith(".") or path.name in ("__MACOSX", "mlflow-artifacts"):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink() and not any((path / x).exists() for x in _OUTPUT_MARKS):
            yield from _files_below(path)


def _sample() -> Path:
    if not find_spec("pydoc_data"):
        raise UserError("this Python comes without the help topics that are the sample: set data.path")
    from pydoc_data.topics import topics

    text = "\n".join(dict.fromkeys(topics.values())).encode()
    return made_once(text, lambda folder: (folder / "topics.txt").write_bytes(text)) / "topics.txt"


def _all_parts(files: list[Path], settings: TextSettings) -> Iterable[str]:
    return chain.from_iterable(_parts(file, settings.encoding) for file in files)


def _require_text(files: list[Path], settings: TextSettings) -> None:
    if not any(part.strip() for part in _all_parts(files, settings)):
        raise UserError(f"{settings.path} holds no text")


def _write_tokenizer(
    files: list[Path], settings: TextSettings, kind: TokenizerSettings, folder: Path
) -> None:
    _require_text(files, settings)
    parts = progress(_all_parts(files, settings), "learning a vocabulary", "blocks")
    train_tokenizer(parts, kind, sentences=False).save(folder)


def _write_tokens(files: list[Path], settings: TextSettings, tokenizer: Tokenizer, folder: Path) -> None:
    _require_text(files, settings)
    with (folder / "tokens").open("wb") as out:
        for ids in progress(_encoded(files, settings.encoding, tokenizer), "tokenising", "blocks"):
            out.write(np.array(ids, _id_type(tokenizer)).tobytes())


def _encoded(files: list[Path], encoding: str, tokenizer: Tokenizer) -> Iterator[list[int]]:
    between: list[int] = []
    for file in files:
        parts = _parts(file, encoding)
        while batch := list(islice(parts, _BLOCKS_AT_ONCE)):
            yield between
            yield from tokenizer.encode_batch(batch)
            between = []
        between = [tokenizer.end_id]


def _parts(file: Path, encoding: str) -> Iterator[str]:
    """The text in parts that tokenise one by one as they would together."""
    rest = ""
    for block in read_blocks(file, encoding, _BLOCK):
        text = rest + block
        whole_words = _UP_TO_LAST_WORD_END.match(text)
        cut = whole_words.end() if whole_words else len(text)
        yield text[:cut]
        rest = text[cut:]
    if rest:
        yield rest


def _id_type(tokenizer: Tokenizer) -> type[np.integer]:
    return np.uint16 if tokenizer.size <= 2**16 else np.int32
