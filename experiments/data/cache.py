"""The user's cache: downloads, and corpora that are tokenised once and then memory-mapped."""

import atexit
import functools
import hashlib
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from glassgrad import UserError
from glassgrad.experiments.data.files import digest_of
from glassgrad.plugins import caches
from glassgrad.plugins.models import tokenizers


def cache_folder(name: str) -> Path:
    """A writable folder in `$GLASSGRAD_CACHE` or the user's cache, or failing that a temporary one."""
    folder = caches.cache_folder() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = _scratch() / name
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def made_once(key: object, make: Callable[[Path], object]) -> Path:
    """The folder that `make` fills, which it does once for each `repr(key)`, across processes.

    The folder gets its name only when it is whole, so a killed run leaves nothing that looks finished.
    """
    from filelock import FileLock

    folder = cache_folder("corpora") / hashlib.sha256(repr((key, _code_digest())).encode()).hexdigest()[:32]
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            try:
                partial.mkdir()
                make(partial)
                partial.rename(folder)
            except OSError as error:
                raise UserError(f"cannot write to {folder.parent}: {error.strerror}") from error
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def mapped(path: Path, dtype: DTypeLike) -> np.ndarray:
    """A file of raw numbers as a read-only array that stays on disk."""
    return np.asarray(np.memmap(path, dtype, mode="r")) if path.stat().st_size else np.empty(0, dtype)


@functools.cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="glassgrad-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@functools.cache
def _code_digest() -> str:
    """A corpus is stale once the code that made it changes."""
    folders = (Path(__file__).parent, Path(tokenizers.__file__).parent)
    return digest_of(source for folder in folders for source in sorted(folder.glob("*.py")))
