"""Where glassgrad keeps what it can make again: kernels, downloads and tokenised corpora."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """`$GLASSGRAD_CACHE`, or the platform's usual place."""
    return Path(os.environ.get("GLASSGRAD_CACHE") or user_cache_path("glassgrad")).expanduser()


def stored_code(path: Path, make: Callable[[], bytes]) -> bytes:
    """The code at `path` if its checksum holds, for a damaged file must never be run; else `make()`, kept."""
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    code = make()
    with suppress(OSError):  # with a read-only home, each process compiles for itself
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)
    return code
