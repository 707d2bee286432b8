"""Read two columns of sentences from a table: TSV, CSV or a Tatoeba export, as people save them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from glassgrad import UserError
from glassgrad.experiments.data.columns import find_columns
from glassgrad.experiments.data.header import find_header, heads, stands_out
from glassgrad.experiments.data.rows import SAMPLE_ROWS, Row, Rows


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
        encoding: str,
        separator: str | None,
        header: bool | None,
        quotes: bool | None,
        columns: Sequence[int | str] | None,
    ) -> None:
        self.path, self._rows = path, Rows(path, encoding, separator, quotes)
        self._assumed: list[str] = []
        self._left_out = LeftOut()
        if quotes is None and self._rows.quotes and self._rows.separator == "\t":
            self._assumed.append("took quotation marks round a field as quoting, not as text")

        sample = list(islice(self._rows, SAMPLE_ROWS))
        full = [row for row in sample if sum(map(bool, row.cells)) > 1]
        if not full:
            raise self._rows.no_columns()
        first, *below = full
        self._header = None if header is False else find_header(sample, columns)
        if not self._header and (heads(first, below) if header is None else header):
            self._header = first
        if self._header:
            self._assumed.append(f"took line {self._header.line} as a header")
            full = [row for row in full if row.line > self._header.line]
        elif header is None and stands_out(first, below):
            self._assumed.append(f"took line {first.line} as a pair: set data.header=true if it is a header")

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
        for line, cells in self._rows:
            if line < header.line:
                left_out.add("above the header", line)
            elif cells == header.cells:
                if line > header.line:
                    left_out.add("repeating the header", line)
            elif len(cells) <= max(source, target) or not (cells[source] and cells[target]):
                left_out.add("without both sentences", line)
            elif self._rows.separator != "\t" and any(cells[self._width :]):
                # A sentence holds the separator, and there is no telling which one.
                left_out.add(f"with an extra {self._rows.separator!r} outside quotes", line)
            else:
                yield cells[source], cells[target]

    def _name_of(self, column: int) -> str:
        name = self._header and self._header.cell(column)
        return repr(name) if name else f"column {column + 1}"

    def _find_columns(self, rows: list[Row]) -> tuple[int, int]:
        if not self._header and self._width > 2 and self._rows.splits_sentences():
            raise UserError(
                f"{self.path} seems to have {self._rows.separator!r} inside sentences that are not quoted: "
                "quote them, or use tabs, or choose two columns, as in data.columns=[1,2]"
            )
        names = self._header.cells if self._header else []
        if (found := find_columns(names, rows, self._width)) is None:
            choices = ", ".join(filter(None, names)) or f"1 to {self._width}"
            raise UserError(f"{self.path} has the columns {choices}: choose two, as in data.columns=[1,2]")
        return found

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


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(sorted(widths), key=widths.__getitem__)
