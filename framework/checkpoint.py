"""The checkpoint folder: safetensors and JSON, no pickle. docs/checkpoints.md describes the format."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from glassgrad.array_files import read_arrays as read_arrays
from glassgrad.array_files import write_arrays as write_arrays
from glassgrad.errors import UserError

FORMAT_VERSION = 1
CONFIG, WEIGHTS, STATE = "config.json", "model.safetensors", "state.safetensors"


def _aside(folder: Path, role: str) -> Path:
    return folder.with_name(f".{folder.name}.{role}")


def locate(folder: str | Path) -> Path:
    """The folder itself or, if a save was cut off between its two renames, the one it was replacing."""
    folder = Path(folder)
    if not folder.exists() and (previous := _aside(folder.absolute(), "old")).is_dir():
        return previous
    return folder


@contextmanager
def replacing(folder: str | Path) -> Iterator[Path]:
    """Give an empty folder to fill, which then takes the place of `folder`. A whole one always exists."""
    folder = Path(folder).expanduser().resolve()
    if (interrupted := locate(folder)) != folder:
        interrupted.rename(folder)
    if folder.exists() and not (folder.is_dir() and (is_checkpoint(folder) or not any(folder.iterdir()))):
        raise UserError(f"{folder} exists and is not a checkpoint; saving there would replace it")
    new, old = _aside(folder, "new"), _aside(folder, "old")
    shutil.rmtree(new, ignore_errors=True)
    new.mkdir(parents=True)
    try:
        yield new
        for file in filter(Path.is_file, new.rglob("*")):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if folder.exists():
            if is_checkpoint(folder):
                _keep_foreign_files(folder, new)
            shutil.rmtree(old, ignore_errors=True)
            folder.rename(old)
        new.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(new, ignore_errors=True)


def _keep_foreign_files(folder: Path, new: Path) -> None:
    """Carry over what the user has put beside a checkpoint."""
    ours = {CONFIG, *read_config(folder).get("files", ())}
    for path in folder.iterdir():
        if path.name not in ours and not (new / path.name).exists():
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, new / path.name)


def write_config(folder: Path, model: str, config: Mapping[str, Any], quantized: Mapping[str, int]) -> None:
    """Write `config.json`, last, since it lists the other files."""
    files = sorted(path.name for path in folder.iterdir())
    content = {"format": "glassgrad", "format_version": FORMAT_VERSION, "model": model, "config": config}
    text = json.dumps(content | {"quantized": quantized, "files": files}, indent=2, ensure_ascii=False)
    (folder / CONFIG).write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    """What a JSON file holds."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is cut off or not JSON ({error})") from None


def is_checkpoint(folder: Path) -> bool:
    """Whether a folder's `config.json` says that it is ours."""
    content = read_json(folder / CONFIG) if (folder / CONFIG).is_file() else None
    return isinstance(content, dict) and content.get("format") == "glassgrad"


def read_config(folder: Path) -> dict[str, Any]:
    """A checkpoint's `config.json`, if this release can read it."""
    content = read_json(folder / CONFIG)
    if (version := content.get("format_version")) != FORMAT_VERSION:
        raise UserError(f"{folder} has format version {version}, not {FORMAT_VERSION}; upgrade glassgrad")
    return content


def read_state(folder: str | Path) -> dict[str, np.ndarray]:
    """The arrays that were saved beside the weights, for resuming."""
    return read_arrays(locate(folder) / STATE)
