"""Finding, reading and writing Hugging Face model folders."""

import json
import re
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from glassgrad import UserError
from glassgrad.array_files import iter_arrays, stored_forms, write_arrays
from glassgrad.plugins.models.tokenizers import Tokenizer

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|distilgpt2|gpt2(-medium|-large|-xl)?")  # the first had no owner
WEIGHTS, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
WEIGHT_FILES = [WEIGHTS, SHARD_INDEX, "model-*-of-*.safetensors"]


def is_hub_name(source: str | PathLike[str]) -> bool:
    """Whether `source` has the form of a hub name and cannot be meant as a path."""
    parts = Path(source).parts
    return isinstance(source, str) and bool(HUB_NAME.fullmatch(source)) and not Path(parts[0]).exists()


def fetch(source: str | PathLike[str], files: list[str]) -> Path:
    """The folder itself, or the hub's cached folder for that name with these files in it."""
    if not is_hub_name(source):
        return Path(source).expanduser()
    if not find_spec("huggingface_hub"):
        raise UserError(
            f"{source} is not a folder here, and fetching it would need the package huggingface-hub"
        )
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class SlowDownloadBar(tqdm):
        """Files that are already in the cache show no bar."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"delay": 1})

    try:
        return Path(snapshot_download(str(source), allow_patterns=files, tqdm_class=SlowDownloadBar))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{source} is not a folder here, and the Hugging Face hub did not supply it: {reason}"
        ) from error


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file."""
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"cannot read {path}: {error}") from error


def read_weights(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Each tensor of the folder's one safetensors file, or of its shards, as it is stored."""
    for path in weight_files(folder):
        if any(dtype == "BF16" for _, dtype in stored_forms(path).values()):
            import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, and is slow to import)
        yield from iter_arrays(path)


def weight_files(folder: Path) -> list[Path]:
    """The safetensors files that hold the folder's weights."""
    if (folder / WEIGHTS).is_file():
        return [folder / WEIGHTS]
    if not (folder / SHARD_INDEX).is_file():
        raise UserError(
            f"{folder} has no {WEIGHTS}; pickled weights (pytorch_model.bin) are not read, "
            "so save them again with transformers' save_pretrained"
        )
    names = set(read_json(folder / SHARD_INDEX).get("weight_map", {}).values())
    shards = [folder / Path(name).name for name in sorted(names)]
    for shard in shards:
        if not shard.is_file():
            raise UserError(f"{shard} is missing, though {SHARD_INDEX} lists it")
    return shards


def write_folder(
    folder: Path, fields: dict[str, Any], weights: dict[str, np.ndarray], tokenizer: Tokenizer
) -> None:
    """Write a model's files. The folder appears whole or not at all, and never over other files."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists and is not an empty folder: choose another")
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        tokenizer.save(draft)
        (draft / "config.json").write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")
        write_arrays(draft / WEIGHTS, weights)
        if folder.exists():
            folder.rmdir()
        draft.rename(folder)
