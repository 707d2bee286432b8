"""Arrays by name, to and from a safetensors file."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from glassgrad.errors import UserError

_MAPPED = {"F32": "<f4", "F64": "<f8", "I32": "<i4", "I64": "<i8", "U32": "<u4", "BOOL": "?"}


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


def stored_forms(path: Path) -> dict[str, tuple[list[int], str]]:
    """Each array's shape and the file's name for its dtype, in the order in which they fill the file."""
    if not path.is_file():
        raise UserError(f"{path} is missing")
    with path.open("rb") as file:  # the library would call a file that it may not read missing
        pointer = file.read(64).startswith(b"version https://git-lfs")
    try:
        with safe_open(path, "numpy") as stored:
            parts = {name: stored.get_slice(name) for name in stored.offset_keys()}
            return {name: (part.get_shape(), part.get_dtype()) for name, part in parts.items()}
    except SafetensorError as error:
        what = "a Git LFS pointer; run `git lfs pull`" if pointer else f"cut off or not safetensors ({error})"
        raise UserError(f"{path} is {what}") from None


def iter_arrays(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Read a safetensors file an array at a time, the largest first, which keeps the peak of memory low."""
    forms = stored_forms(path)
    for name in sorted(forms, key=lambda name: -math.prod(forms[name][0])):
        with safe_open(path, "numpy") as stored:  # closing it unmaps the pages that were read
            array = stored.get_tensor(name)
        yield name, array


def map_arrays(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Like `iter_arrays`, but each stays in the file until it is read. Writing to one changes only a copy."""
    forms = stored_forms(path)
    if os.name == "nt" or any(dtype not in _MAPPED for _, dtype in forms.values()):
        yield from iter_arrays(path)  # Windows could not replace a file that is mapped
        return
    memory = np.memmap(path, np.uint8, "c")
    offset = 8 + int.from_bytes(memory[:8].tobytes(), "little")
    for name, (shape, dtype) in forms.items():
        array = np.ndarray(shape, _MAPPED[dtype], memory, offset)
        offset += array.nbytes
        yield name, array
