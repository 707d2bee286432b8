"""Read two columns of sentences from a table: TSV, CSV or a Tatoeba export, as people save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from glassgrad import UserError
from glassgrad.experiments.data.column_names import SOURCE, TARGET, meaning_of
from glassgrad.experiments.data.files import LONGEST_LINE, read_lines, unpacked_name

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "bar": "|"}
_SAMPLE_ROWS = 500
_HEADER_WITHIN = 6  # rows, blank ones apart

_BARE_QUOTE = re.compile(r'[^\t"]"[^\t"]')  # no spreadsheet writes this
_QUOTED = re.compile(r'"[^"]*("|$)')
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?')  # Excel's own first line
_NOT_A_SENTENCE = re.compile(r"[\W\d]*|[!-~]*\d[\w-]*|\w+://\S+")  # empty, a number, a date, an id or a link

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


class Row(NamedTuple):
    """The cells of a row that is not blank, and the line that it starts on."""

    line: int
    cells: list[str]


class LeftOut:
    """Counts the rows that give no pair, by reason."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, int] = {}

    def add(self, reason: str, line: int) -> None:
        """Count one row."""
        self._counts[reason] += 1
        self._first.setdefault(reason, line)

    def notes(self, path: Path) -> list[str]:
        """A line for each reason."""
        return [
            f"{path.name}: left out {count:,} row{'s' * (count > 1)} {reason} "
            f"(first on line {self._first[reason]})"
            for reason, count in self._counts.items()
        ]


class Table:
    """A file's layout, worked out from its first rows wherever it is not given.

    Iterating gives (source, target) pairs. `notes` then says what was assumed and what was left out.
    """

    def __init__(
        self,
        path: Path,
        encoding: str = "utf-8",
        separator: str | None = None,
        header: bool | None = None,
        quotes: bool | None = None,
        columns: Sequence[int | str] | None = None,
    ) -> None:
        self.path, self._encoding = path, encoding
        self._assumed: list[str] = []
        self._left_out = LeftOut()
        self._separator = self._find_separator() if separator is None else _given_separator(separator)
        self._quotes = self._uses_quotes() if quotes is None else quotes
        sample = list(islice(self._rows(), _SAMPLE_ROWS))
        full = [row for row in sample if sum(map(bool, row.cells)) > 1]
        if not full:
            raise self._no_columns()
        self._header = None if header is False else _find_header(sample, columns)
        if header and not self._header:
            self._header = full[0]
        if self._header:
            self._assumed.append(f"took line {self._header.line} as a header")
            full = [row for row in full if row.line > self._header.line]
        elif header is None and _may_name_languages(full[0]):
            self._assumed.append(
                f"took line {full[0].line} as a pair: set data.header=true if it is a header"
            )
        self._width = _usual_width([self._header] if self._header else full)
        self._columns = self._given_columns(columns) if columns else self._find_columns(full)
        if self._header or self._width > 2 or self._columns != (0, 1):
            self._assumed.append("translating {} to {}".format(*map(self._name_of, self._columns)))

    @property
    def notes(self) -> list[str]:
        """What the reader assumed, and what the last pass left out."""
        assumed = [f"{self.path.name}: {'; '.join(self._assumed)}"] if self._assumed else []
        return assumed + self._left_out.notes(self.path)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        self._left_out = left_out = LeftOut()
        header = self._header or Row(0, [])
        source, target = self._columns
        for line, cells in self._rows():
            if line < header.line:
                left_out.add("above the header", line)
            elif cells == header.cells:
                if line > header.line:
                    left_out.add("repeating the header", line)
            elif len(cells) <= max(source, target) or not (cells[source] and cells[target]):
                left_out.add("without both sentences", line)
            elif self._separator != "\t" and any(cells[self._width :]):
                # A sentence holds the separator, and there is no telling which one.
                left_out.add(f"with an extra {self._separator!r} outside quotes", line)
            else:
                yield cells[source], cells[target]

    def _name_of(self, column: int) -> str:
        names = _column([self._header], column) if self._header else [""]
        return repr(names[0]) if names[0] else f"column {column + 1}"

    def _lines(self) -> Iterator[str]:
        return read_lines(self.path, self._encoding)

    def _rows(self) -> Iterator[Row]:
        for line, cells in self._quoted_rows() if self._quotes else self._plain_rows():
            cells = [cell.strip().replace("\n", " ") for cell in cells]
            if any(cells):
                yield Row(line, cells)

    def _plain_rows(self) -> Iterator[tuple[int, list[str]]]:
        return enumerate((line.split(self._separator) for line in self._lines()), start=1)

    def _quoted_rows(self) -> Iterator[tuple[int, list[str]]]:
        lines = (line.rstrip(" ") + "\n" for line in self._lines())
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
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
        lines = list(islice(filter(str.strip, self._lines()), _SAMPLE_ROWS))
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
            raise self._no_columns()
        if fits[best] == fits[second]:
            raise UserError(f"{self.path} could be split at {best!r} or at {second!r}: set data.separator")
        return best

    def _uses_quotes(self) -> bool:
        """CSV does. Of tab-separated files, a spreadsheet's do, while Tatoeba's quotation marks are text."""
        if self._separator != "\t":
            return True
        votes = 0
        for line in self._lines():
            if '"' in line:
                votes += -1 if _BARE_QUOTE.search(line) else 1
        if votes <= 0:
            return False
        try:  # a quotation that runs over several rows would swallow them
            swallowed = any(
                "\t" in cell and "\n" in cell for _, cells in self._quoted_rows() for cell in cells
            )
        except _BadQuotes:
            return False
        if not swallowed:
            self._assumed.append("took quotation marks round a field as quoting, not as text")
        return not swallowed

    def _find_columns(self, rows: list[Row]) -> tuple[int, int]:
        names = self._header.cells if self._header else []
        meanings = [meaning_of(name) for name in names]
        if not self._header and self._width > 2 and self._splits_sentences():
            raise UserError(
                f"{self.path} seems to have {self._separator!r} inside sentences that are not quoted: "
                "quote them, or use tabs, or choose two columns, as in data.columns=[1,2]"
            )
        if meanings.count(SOURCE) == meanings.count(TARGET) == 1:
            return meanings.index(SOURCE), meanings.index(TARGET)
        named = [column for column, meaning in enumerate(meanings) if meaning]
        if len(languages := [column for column in named if meanings[column] not in (SOURCE, TARGET)]) > 1:
            named = languages  # beside two languages, "source" is where the pair was found
        if len(named) > 2:
            choices = ", ".join(names[column] for column in named)
            raise UserError(f"{self.path} has the columns {choices}: choose two, as in data.columns=[1,2]")
        worded = [column for column in range(self._width) if _holds_sentences(rows, column)]
        filled = [column for column in range(self._width) if any(_column(rows, column))]
        first, second, *_ = next(found for found in (named, worded, filled, [0, 1]) if len(found) > 1)
        return first, second

    def _splits_sentences(self) -> bool:
        """Whether a row has the separator both with a space after it, as prose does, and without."""
        lines = (_QUOTED.sub('""', line) for line in islice(self._lines(), _SAMPLE_ROWS))
        spaced = (
            {cell[0] == " " for cell in line.split(self._separator)[1:] if cell.strip()} for line in lines
        )
        return self._separator in ",;" and {True, False} in spaced

    def _given_columns(self, columns: Sequence[int | str]) -> tuple[int, int]:
        names = [name.casefold() for name in self._header.cells] if self._header else []
        places = {name: place for place, name in enumerate(names)}
        places |= {str(place + 1): place for place in range(self._width)}
        found = [places.get(str(column).casefold(), -1) for column in columns]
        if len(set(found) - {-1}) != 2:
            choices = f"1 to {self._width}" + (f", or {', '.join(names)}" if names else "")
            raise UserError(
                f"data.columns must be two columns of {self.path} ({choices}), not {list(columns)}"
            )
        return found[0], found[1]

    def _no_columns(self) -> UserError:
        return UserError(
            f"{self.path} does not have two regular columns. Put a tab between each sentence and its "
            "translation, or set data.separator, or give two aligned files as data.source and data.target"
        )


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


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(sorted(widths), key=widths.__getitem__)


def _find_header(rows: list[Row], columns: Sequence[int | str] | None) -> Row | None:
    """The first row near the top that names two different things: "English, Anglais" is a pair."""
    asked = {column.casefold() for column in columns or () if isinstance(column, str)}
    for row, below in zip(rows[:_HEADER_WITHIN], [*rows[1:], Row(0, [])]):
        # A name that the next row repeats is a value, as in a column of language codes.
        names = row.cells if row.cells == below.cells else set(row.cells) - set(below.cells)
        if len(set(map(meaning_of, names)) - {None}) > 1:
            return row
        if asked and asked <= {cell.casefold() for cell in row.cells}:
            return row
    return None


def _may_name_languages(row: Row) -> bool:
    """English beside one unknown word, as in "Yoruba, English"."""
    return set(map(meaning_of, row.cells)) == {"english", None} and all(map(str.isalpha, row.cells))


def _column(rows: list[Row], column: int) -> list[str]:
    return [row.cells[column] if column < len(row.cells) else "" for row in rows]


def _holds_sentences(rows: list[Row], column: int) -> bool:
    """False for a column of ids, dates or language codes."""
    cells = _column(rows, column)
    worded = [cell for cell in cells if not _NOT_A_SENTENCE.fullmatch(cell)]
    is_label = len(worded) > 1 and len(set(worded)) == 1 and worded[0].isidentifier()
    return 2 * len(worded) > len(cells) and not is_label
