"""Split a table into cells, working out its separator and its quoting where they are not given."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from glassgrad import UserError
from glassgrad.experiments.data.files import LONGEST_LINE, read_lines, unpacked_name

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "bar": "|"}
SAMPLE_ROWS = 500

_BARE_QUOTE = re.compile(r'[^\t"]"[^\t"]')  # no spreadsheet writes this
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?')  # Excel's own first line
_MARK = "\0"  # which no line holds

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


class Row(NamedTuple):
    """The cells of a row that is not blank, and the line that it starts on."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        """The cell in a column, which is empty if the row ends before it."""
        return self.cells[column] if column < len(self.cells) else ""


class Rows:
    """A file's rows, which stream from disk as often as needed."""

    def __init__(self, path: Path, encoding: str, separator: str | None, quotes: bool | None) -> None:
        self.path, self._encoding = path, encoding
        self.separator = self._find_separator() if separator is None else _given_separator(separator)
        self.quotes = self._uses_quotes() if quotes is None else quotes

    def __iter__(self) -> Iterator[Row]:
        for line, cells in self._split(self._lines(), self.quotes):
            cells = [cell.strip().replace("\n", " ") for cell in cells]
            if any(cells):
                yield Row(line, cells)

    def splits_sentences(self) -> bool:
        """Whether a row is split both before a space, as prose is punctuated, and elsewhere."""
        if self.separator not in ",;":
            return False
        # The reader drops a space after the separator, so a mark ends the cell before such a one.
        marked = (line.replace(f"{self.separator} ", f"{_MARK}{self.separator} ") for line in self._lines())
        return {True, False} in (
            {cell.endswith(_MARK) for cell, after in pairwise(cells) if after.strip(f"{_MARK} ")}
            for _, cells in islice(self._split(marked, self.quotes, strict=False), SAMPLE_ROWS)
        )

    def no_columns(self) -> UserError:
        """The error for a file that is no table."""
        return UserError(
            f"{self.path} does not have two regular columns. Put a tab between each sentence and its "
            "translation, or set data.separator, or give two aligned files as data.source and data.target"
        )

    def _lines(self) -> Iterator[str]:
        return read_lines(self.path, self._encoding)

    def _split(
        self, lines: Iterable[str], quotes: bool, strict: bool = True
    ) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(
            (line.rstrip(" ") + "\n" for line in lines),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise _BadQuotes(
                f"{self.path}, line {line}: a quoted field does not end where it should. "
                "Mend that row, or set data.quotes=false if quotation marks are part of the text"
            ) from error

    def _find_separator(self) -> str:
        lines = list(islice(filter(str.strip, self._lines()), SAMPLE_ROWS))
        if not lines:
            raise UserError(f"{self.path} is empty")
        if declared := _SEPARATOR_LINE.fullmatch(lines[0]):
            return declared[1]
        tabbed = sum("\t" in line.strip() for line in lines)
        if 2 * tabbed >= len(lines):  # sentences hold commas, but seldom tabs
            return "\t"
        fits = {separator: _regular_share(lines, separator) for separator in SEPARATORS.values()}
        best, second = sorted(fits, key=fits.__getitem__, reverse=True)[:2]
        is_csv = unpacked_name(self.path).suffix == ".csv"
        if fits[best] <= (0.4 if is_csv else 0.75):
            raise self.no_columns()
        if fits[best] == fits[second]:
            raise UserError(f"{self.path} could be split at {best!r} or at {second!r}: set data.separator")
        return best

    def _uses_quotes(self) -> bool:
        """CSV does. Of tab-separated files, a spreadsheet's do, while Tatoeba's quotation marks are text."""
        if self.separator != "\t":
            return True
        if sum(-1 if _BARE_QUOTE.search(line) else 1 for line in self._lines() if '"' in line) <= 0:
            return False
        try:  # a quotation that runs over several rows would swallow them
            rows = self._split(self._lines(), quotes=True)
            return not any("\t" in cell and "\n" in cell for _, cells in rows for cell in cells)
        except _BadQuotes:
            return False


class _BadQuotes(UserError):
    pass


def _given_separator(given: str) -> str:
    separator = "\t" if given == r"\t" else SEPARATORS.get(given, given)
    if len(separator) != 1 or separator in '"\r\n ':
        raise UserError(f"data.separator must be {', '.join(SEPARATORS)} or one character, not {given!r}")
    return separator


def _regular_share(lines: list[str], separator: str) -> float:
    """The share of rows that have the usual number of columns, if that is two or more."""
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return 0
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0) / len(rows)
