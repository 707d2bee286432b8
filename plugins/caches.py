"""Where glassgrad keeps what it can make again: kernels, downloads and tokenised corpora."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """`$GLASSGRAD_CACHE`, or the platform's usual place."""
    return Path(os.environ.get("GLASSGRAD_CACHE") or user_cache_path("glassgrad")).expanduser()
