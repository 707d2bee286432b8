"""The checkpoint folder: safetensors and JSON, no pickle. docs/checkpoints.md describes the format."""

import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from glassgrad.errors import UserError

FORMAT_VERSION = 1
CONFIG, WEIGHTS, STATE = "config.json", "model.safetensors", "state.safetensors"
_MAPPED = {"F32": "<f4", "F64": "<f8", "I32": "<i4", "I64": "<i8", "U32": "<u4", "BOOL": "?"}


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


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write a safetensors file."""
    try:  # the library would scramble an array that is not contiguous
        save_file({name: np.asarray(array, order="C") for name, array in arrays.items()}, path)
    except SafetensorError as error:
        raise OSError(f"could not write {path}: {error}") from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # the library leaves it readable by its owner alone


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read a safetensors file."""
    return dict(iter_arrays(path))


def iter_arrays(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Read a safetensors file an array at a time, the largest first, which keeps the peak of memory low."""
    with _opened(path) as stored:
        sizes = {name: math.prod(stored.get_slice(name).get_shape()) for name in stored.offset_keys()}
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        with _opened(path) as stored:  # closing it unmaps the pages that were read
            array = stored.get_tensor(name)
        yield name, array


def map_arrays(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Like `iter_arrays`, but each stays in the file until it is read. Writing to one changes only a copy."""
    with _opened(path) as stored:  # which checks that the arrays fill the rest of the file, in this order
        parts = {name: stored.get_slice(name) for name in stored.offset_keys()}
        forms = {name: (part.get_shape(), _MAPPED.get(part.get_dtype())) for name, part in parts.items()}
    if os.name == "nt" or not all(dtype for _, dtype in forms.values()):  # Windows could not replace it
        yield from iter_arrays(path)
        return
    memory = np.memmap(path, np.uint8, "c")
    offset = 8 + int.from_bytes(memory[:8].tobytes(), "little")
    for name, (shape, dtype) in forms.items():
        array = np.ndarray(shape, dtype, memory, offset)
        offset += array.nbytes
        yield name, array


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise UserError(f"{path} is missing")
    with path.open("rb") as file:  # the library would call a file that it may not read missing
        pointer = file.read(64).startswith(b"version https://git-lfs")
    try:
        with safe_open(path, "numpy") as stored:
            yield stored
    except SafetensorError as error:
        what = "a Git LFS pointer; run `git lfs pull`" if pointer else f"cut off or not safetensors ({error})"
        raise UserError(f"{path} is {what}") from None


def write_config(folder: Path, model: str, config: Mapping[str, Any], quantized: Mapping[str, int]) -> None:
    """Write `config.json`, last, since it lists the other files."""
    files = sorted(path.name for path in folder.iterdir())
    content = {"format": "glassgrad", "format_version": FORMAT_VERSION, "model": model, "config": config}
    text = json.dumps(content | {"quantized": quantized, "files": files}, indent=2, ensure_ascii=False)
    (folder / CONFIG).write_text(text + "\n", encoding="utf-8")


def _json(folder: Path) -> Any:
    try:
        return json.loads((folder / CONFIG).read_bytes())
    except ValueError as error:
        raise UserError(f"{folder / CONFIG} is cut off or not JSON ({error})") from None


def is_checkpoint(folder: Path) -> bool:
    """Whether a folder's `config.json` says that it is ours."""
    content = _json(folder) if (folder / CONFIG).is_file() else None
    return isinstance(content, dict) and content.get("format") == "glassgrad"


def read_config(folder: Path) -> dict[str, Any]:
    """A checkpoint's `config.json`, if this release can read it."""
    content = _json(folder)
    if (version := content.get("format_version")) != FORMAT_VERSION:
        raise UserError(f"{folder} has format version {version}, not {FORMAT_VERSION}; upgrade glassgrad")
    return content


def read_state(folder: str | Path) -> dict[str, np.ndarray]:
    """The arrays that were saved beside the weights, for resuming."""
    return read_arrays(locate(folder) / STATE)
