"""Which two columns of a table are the sentences."""

import re

from glassgrad.experiments.data.column_names import SOURCE, TARGET, could_be_name, meaning_of
from glassgrad.experiments.data.rows import Row

_NOT_A_SENTENCE = re.compile(r"[\W\d]*|[!-~]*\d[\w-]*|\w+://\S+")  # empty, a number, a date, an id or a link
_ROWS_A_LABEL = 20  # a column of bare words that each recur so often is of categories


def find_columns(names: list[str], rows: list[Row], width: int) -> tuple[int, int] | None:
    """The source and the target; `None` if it is in doubt. `names` is the header, or empty."""
    meanings = [meaning_of(name) for name in names]
    if meanings.count(SOURCE) == meanings.count(TARGET) == 1:
        return meanings.index(SOURCE), meanings.index(TARGET)
    worded = [column for column in range(width) if _holds_sentences(rows, column)]
    languages = [column for column, meaning in enumerate(meanings) if meaning not in (None, SOURCE, TARGET)]
    if len(worded) > 1:  # then "No" over numbers is not Norwegian
        languages = [column for column in languages if column in worded]
    if len(languages) > 1:  # beside two languages, "source" is where the pair was found
        found = languages
    elif len(worded) > 1:
        found = worded if any(meanings[column] for column in worded if names) else worded[:2]
    elif names:
        found = [column for column, name in enumerate(names) if name or column in worded]
    else:
        filled = [column for column in range(width) if any(row.cell(column) for row in rows)]
        found = filled if len(filled) > 1 else [0, 1]
    return (found[0], found[1]) if len(found) == 2 else None


def _holds_sentences(rows: list[Row], column: int) -> bool:
    """False for a column of ids, dates, language codes or categories."""
    cells = [row.cell(column) for row in rows]
    worded = [cell for cell in cells if not _NOT_A_SENTENCE.fullmatch(cell)]
    values = set(worded)
    few = len(worded) > 1 and len(values) <= max(len(worded) // _ROWS_A_LABEL, 1)
    return 2 * len(worded) > len(cells) and not (few and all(map(could_be_name, values)))
