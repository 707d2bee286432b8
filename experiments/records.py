"""Files of JSON that a crash leaves readable: whole ones, and journals of rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]


class Journal:
    """A file of JSON rows in step order that only grows, until a resumed run rewinds it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, row: Row) -> None:
        """Add a row. It is in the file when this returns."""
        with self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(_line(row))

    def read(self, offset: int = 0) -> tuple[list[Row], int]:
        """The whole rows from byte `offset` on, and the offset after them."""
        if not self.path.exists():
            return [], offset
        with self.path.open("rb") as file:
            file.seek(offset)
            lines = [line for line in file if line.endswith(b"\n")]  # a crash can leave half a row
        return [json.loads(line) for line in lines], offset + sum(map(len, lines))

    def rows(self) -> list[Row]:
        """Every whole row."""
        return self.read()[0]

    def rewind(self, step: int) -> None:
        """Forget the rows after `step`, which the run is about to write again."""
        replace_text(self.path, "".join(_line(row) for row in self.rows() if row["step"] <= step))


def _line(row: Row) -> str:
    return json.dumps(row, ensure_ascii=False) + "\n"


def flatten(config: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A nested config as dotted keys and their values."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def write_json(path: Path, content: Row) -> None:
    """Replace a JSON file."""
    replace_text(path, json.dumps(content, indent=2) + "\n")


def replace_text(path: Path, text: str) -> None:
    """Write a file so that a crash leaves the old text or the new, never a part."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8", newline="\n")
    draft.replace(path)
