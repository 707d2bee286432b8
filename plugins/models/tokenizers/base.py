"""What every tokenizer offers. A token is a run of bytes, so decoding is written once, here."""

import codecs
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path

from glassgrad import UserError

DEFAULT_NAME = "vocabulary"

# The special ids of every tokenizer trained here. There is none for padding: masks go by length.
UNKNOWN, BEGIN, END = range(3)


class Tokenizer(ABC):
    """Turns text into ids and back. No text ever encodes to the begin or the end id."""

    unknown_id: int | None = UNKNOWN
    begin_id: int = BEGIN
    end_id: int = END

    pieces: Sequence[bytes]
    """The UTF-8 bytes that each id stands for; empty for the begin and the end id."""

    leading_space: bool = False
    """Whether the first token of a text carries a space that the text did not have."""

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The ids of `text`, with no begin or end id added."""

    @abstractmethod
    def files(self, name: str) -> dict[str, bytes]:
        """The files that hold this tokenizer, by file name."""

    @property
    def size(self) -> int:
        """The number of ids, special ones included."""
        return len(self.pieces)

    @cached_property
    def digest(self) -> str:
        """A hash that is equal for equal tokenizers."""
        return hashlib.sha256(b"".join(self.files(DEFAULT_NAME).values())).hexdigest()

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        """The ids of each text."""
        return [self.encode(text) for text in texts]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`. Bytes that form no character become U+FFFD."""
        stream = self.stream()
        return "".join(map(stream.push, ids)) + stream.flush()

    def stream(self, after: Iterable[int] = ()) -> "TextStream":
        """A decoder that takes one id at a time, for the text that follows the ids `after`."""
        stream = TextStream(self)
        for token in after:
            stream.push(token)
        return stream

    def piece(self, token: int) -> bytes:
        """The bytes of one id."""
        if not 0 <= token < self.size:
            raise UserError(f"token id {token} is outside this vocabulary of {self.size}")
        return self.pieces[token]

    def token(self, token: int) -> str:
        """A label for one id, as for the axis of a plot."""
        labels = {self.begin_id: "<begin>", self.end_id: "<end>"}
        return labels.get(token) or self.piece(token).decode(errors="backslashreplace")

    def save(self, folder: str | PathLike[str], name: str = DEFAULT_NAME) -> None:
        """Write the files that `load_tokenizer(folder, name)` reads."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for file_name, content in self.files(name).items():
            Path(folder, file_name).write_bytes(content)


class TextStream:
    """Decodes ids as they are generated, holding back the bytes of an unfinished character."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._drop_space = tokenizer.leading_space

    def push(self, token: int) -> str:
        """The text that this id completes, which may be none."""
        piece = self._tokenizer.piece(token)
        if piece and self._drop_space:
            piece, self._drop_space = piece.removeprefix(b" "), False
        return self._utf8.decode(piece)

    def flush(self) -> str:
        """End the text: U+FFFD if it stops inside a character, else nothing."""
        return self._utf8.decode(b"", final=True)
