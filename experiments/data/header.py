"""Tell a table's header from its pairs."""

import re
from collections.abc import Sequence

from glassgrad.experiments.data.column_names import SOURCE, TARGET, could_be_name, meaning_of, names_language
from glassgrad.experiments.data.rows import Row

_WITHIN = 6  # rows, blank ones apart
_NUMBER = re.compile(r"\d[\d.,]*")


def find_header(rows: list[Row], columns: Sequence[int | str] | None) -> Row | None:
    """The first row near the top that names two different things, or the `columns` that were asked for."""
    asked = {column.casefold() for column in columns or () if isinstance(column, str)}
    under_a_pair = False
    for row, below in zip(rows[:_WITHIN], [*rows[1:], Row(0, [])]):
        # A name that the next row repeats is a value, as in a column of language codes.
        names = row.cells if row.cells == below.cells else set(row.cells) - set(below.cells)
        meanings = set(map(meaning_of, names)) - {None}
        is_sure = any(map(names_language, names)) or meanings >= {SOURCE, TARGET}
        if len(meanings) > 1 and (is_sure or not under_a_pair):  # "it, es" may be a line of a word list
            return row
        under_a_pair |= sum(map(bool, row.cells)) > 1
        if asked and asked <= {cell.casefold() for cell in row.cells}:
            return row
    return None


def heads(first: Row, below: list[Row]) -> bool:
    """Whether the first row is a header though its names are unknown.

    It has only bare words, and either one is a language or one stands over a column of numbers.
    """
    if not _only_names(first):
        return False
    languages = over_numbers = 0
    for column, name in enumerate(first.cells):
        cells = [row.cell(column) for row in below]
        # "French" over other languages is a value. pandas leaves its first column, of numbers, unnamed.
        languages += names_language(name) and 2 * sum(map(bool, map(meaning_of, cells))) <= len(cells)
        over_numbers += bool(cells and (name or not column)) and all(map(_NUMBER.fullmatch, cells))
    return languages == 1 or over_numbers > 0  # "English, Anglais" is a pair


def stands_out(first: Row, below: list[Row]) -> bool:
    """Whether the first row has only bare words, as hardly any other has. It may still be a pair."""
    return _only_names(first) and 10 * sum(map(_only_names, below)) < len(below)


def _only_names(row: Row) -> bool:
    return all(could_be_name(cell) for cell in row.cells if cell)
