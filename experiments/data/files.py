"""Open the user's files, packed or not. Whatever goes wrong becomes one line that names the file."""

import bz2
import gzip
import hashlib
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import IO, Any

from glassgrad import UserError

LONGEST_LINE = 1_000_000  # characters
MOST_EXPANSION = 200  # times an archive's size; text packs about four to one
ANY_ARCHIVE_MAY_HOLD = 64 * 2**20  # bytes

_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_LFS_POINTER = b"version https://git-lfs"
_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".numbers", ".docx", ".doc", ".pdf", ".parquet", ".tar", ".tgz"}

AnyPath = str | PathLike[str]


def existing(path: AnyPath) -> Path:
    """`path` with `~` expanded, or an error if there is nothing there."""
    found = Path(path).expanduser()
    if not str(path) or not found.exists():
        raise UserError(f"{str(path) or 'an empty path'} does not exist")
    return found


def unpacked_name(path: Path) -> PurePosixPath:
    """The file's name in lower case, without the ending of its packing."""
    name = PurePosixPath(path.name.lower())
    return name.with_suffix("") if name.suffix in (*_UNPACKERS, ".zip") else name


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """The content of a plain, gzip, bzip2, xz or zip file."""
    if (suffix := unpacked_name(path).suffix) in _OTHER_FORMATS:
        raise UserError(f"{path} is a {suffix} file: give plain text, such as a .txt or a UTF-8 .csv file")
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            if file.peek().startswith(_LFS_POINTER):
                raise UserError(f"{path} is a Git LFS pointer, not the data: run `git lfs pull`")
            packing = path.suffix.lower()
            if packing == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(file))
                yield _bounded(stack.enter_context(archive.open(_data_member(archive, path))), path)
            elif packing in _UNPACKERS:
                yield _bounded(stack.enter_context(_UNPACKERS[packing](file)), path)
            else:
                yield file
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is cut off or damaged: {error}") from error
    except (OSError, RuntimeError) as error:  # zipfile raises the second for a password or an odd method
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def read_blocks(path: Path, encoding: str = "utf-8", size: int = 2**16) -> Iterator[str]:
    """A file's text, `size` characters at a time, with `\\n` for every line end."""
    with _open_text(path, encoding) as file:
        while block := file.read(size):
            yield _checked(block, path)


def read_lines(path: AnyPath, encoding: str = "utf-8", counted: bool = False) -> Iterator[str]:
    """A file's lines, without their ends.

    Where lines are `counted`, to match another file's, a stray carriage return is a space and ends none.
    """
    path = existing(path)
    with _open_text(path, encoding, counted) as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 2), ""), start=1):
            line = line.rstrip("\r\n").replace("\r", " ")
            if len(line) > LONGEST_LINE:
                raise UserError(
                    f"{path}, line {number}: longer than the limit of {LONGEST_LINE:,} characters"
                )
            yield _checked(line, path)


def digest_of(paths: Iterable[Path]) -> str:
    """A SHA-256 of what the files hold, whatever their names and dates."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}") from error
    return digest.hexdigest()


@contextmanager
def _open_text(path: Path, encoding: str, counted: bool = False) -> Iterator[IO[str]]:
    with open_bytes(path) as content:
        newline = "\n" if counted and b"\n" in content.peek() else None
        try:
            file = io.TextIOWrapper(
                content, "utf-8-sig" if encoding == "utf-8" else encoding, newline=newline
            )
        except LookupError as error:
            raise UserError(f"data.encoding: {encoding!r} is not a known text encoding") from error
        try:
            yield file
        except UnicodeError as error:
            raise UserError(
                f"{path} is not {encoding} text: save it as UTF-8, or set data.encoding "
                "(such as cp1252 or utf-16), or move it away if it is not text"
            ) from error


def _checked(text: str, path: Path) -> str:
    if "\0" in text:
        raise UserError(f"{path} holds NUL characters: it is not text, or it needs data.encoding=utf-16-le")
    return text.replace("\ufeff", "")  # joining files leaves their byte-order marks inside


def _data_member(archive: zipfile.ZipFile, path: Path) -> str:
    def is_data(name: str) -> bool:
        aside = ("_", ".", "readme", "licen")  # as Tatoeba's _about.txt, and what macOS adds
        return not name.endswith("/") and not PurePosixPath(name).name.lower().startswith(aside)

    names = list(filter(is_data, archive.namelist()))
    if len(names) != 1:
        raise UserError(f"{path} holds {len(names)} data files, not one: unzip it and name what to read")
    return names[0]


def _bounded(unpacked: IO[bytes], path: Path) -> io.BufferedReader:
    return io.BufferedReader(_Bounded(unpacked, path), buffer_size=2**16)


class _Bounded(io.RawIOBase):
    """Stops an archive that unpacks to far more than real data does."""

    def __init__(self, unpacked: IO[bytes], path: Path) -> None:
        self._unpacked, self._path = unpacked, path
        self._left = max(ANY_ARCHIVE_MAY_HOLD, MOST_EXPANSION * path.stat().st_size)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._unpacked.read(len(buffer))
        self._left -= len(content)
        if self._left < 0:
            raise UserError(f"{self._path} unpacks to over {MOST_EXPANSION} times its size: unpack it first")
        buffer[: len(content)] = content
        return len(content)
