"""Pictures of digits with their labels: MNIST's IDX files, or the sample."""

import math
import re
import struct
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from glassgrad import UserError
from glassgrad.experiments.data.files import AnyPath, digest_of, existing, open_bytes
from glassgrad.experiments.data.public import DATA_SETS, fetch
from glassgrad.experiments.data.splits import check_amount, held_out

_IDX_OF_BYTES = b"\0\0\x08"
_IMAGES_FILE = re.compile(r"images([-._]idx)3", re.IGNORECASE)
_TEST_FILE = re.compile(r"t10k|test", re.IGNORECASE)
_SAMPLE_NOTE = (
    "using the built-in sample, scikit-learn's 1,797 handwritten digits; set data.path for your own"
)


@dataclass(frozen=True)
class DigitSettings:
    """The `data.*` keys for digits. `path` wins over `dataset`."""

    dataset: str | None = None
    """`mnist`."""
    path: str | None = None
    """A folder of IDX files named as MNIST's are, or one images file that has its labels beside it."""
    validation: float = 1 / 6
    """How much to hold out at the end of the training file: a share if below 1, else a count."""

    def __post_init__(self) -> None:
        check_amount("validation", self.validation)


@dataclass(frozen=True)
class Digits:
    """`images` is uint8 [n, height, width], light on dark; `labels` is int64 [n]."""

    images: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Digits":
        return Digits(self.images[chosen], self.labels[chosen])


@dataclass(frozen=True)
class DigitData:
    """All that a classification run needs of its data. `notes` is for the user to read."""

    train: Digits
    validation: Digits
    test: Digits | None
    digest: str
    notes: list[str]


def load_digits(settings: DigitSettings) -> DigitData:
    """Read the digits, and hold out the end of the training file."""
    notes, test = [], None
    if settings.path is None and settings.dataset is None:
        sample = _sample_file()
        digits, digest, notes = _read_sample(sample), digest_of([sample]), [_SAMPLE_NOTE]
    else:
        train_files, test_files = _mnist_files(settings)
        digest = digest_of([*train_files, *test_files])
        digits = _read_pair_once(*train_files, digest)
        test = _read_pair_once(*test_files, digest) if test_files else None
        if test and test.images.shape[1:] != digits.images.shape[1:]:
            raise UserError(f"the pictures of {train_files[0]} and of {test_files[0]} differ in size")
    cut = len(digits) - held_out(settings.validation, len(digits))
    if cut < 1:
        raise UserError(
            f"data.validation={settings.validation} leaves none of {len(digits):,} digits to train on"
        )
    return DigitData(digits[:cut], digits[cut:], test, digest, notes)


def read_digits(path: AnyPath) -> Digits:
    """All the digits of an IDX images file, or those of a folder's test file."""
    train, test = _images_files(existing(path))
    return _read_pair(*_with_labels(test or train))


def read_idx(path: Path) -> np.ndarray:
    """The array in an IDX file of unsigned bytes, packed or not."""
    with open_bytes(path) as file:
        content = file.read()
    rank = content[3] if len(content) > 3 else 0
    start = 4 + 4 * rank
    if not content.startswith(_IDX_OF_BYTES) or not 0 < rank <= 4 or len(content) < start:
        raise UserError(f"{path} is not an IDX file of bytes, as MNIST's are")
    shape = struct.unpack_from(f">{rank}I", content, 4)
    if (size := len(content) - start) != math.prod(shape):
        raise UserError(f"{path} is cut off or damaged: it has {size:,} bytes for the shape {shape}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


@lru_cache(maxsize=2)
def _read_pair_once(images_file: Path, labels_file: Path, digest: str) -> Digits:
    """The trials of a sweep share the pictures, for as long as the files' digest is the same."""
    return _read_pair(images_file, labels_file)


def _mnist_files(settings: DigitSettings) -> tuple[list[Path], list[Path]]:
    if settings.path is not None:
        train, test = _images_files(existing(settings.path))
        return _with_labels(train), _with_labels(test) if test else []
    if settings.dataset != "mnist":
        raise UserError(f"data.dataset must be mnist, not {settings.dataset!r}")
    names = sorted(DATA_SETS["mnist"].hashes)  # images before labels
    train_files, test_files = (
        [fetch("mnist", name) for name in names if name.startswith(part)] for part in ("train", "t10k")
    )
    return train_files, test_files


def _images_files(path: Path) -> tuple[Path, Path | None]:
    """The main images file, and the test one if there is another."""
    if not path.is_dir():
        return path, None
    found = [
        file for file in sorted(path.rglob("[!.]*")) if _IMAGES_FILE.search(file.name) and file.is_file()
    ]
    # The same file may be there both packed and unpacked.
    distinct = {_IMAGES_FILE.split(file.name)[0]: file for file in reversed(found)}.values()
    tests = [file for file in distinct if _TEST_FILE.search(file.name)]
    trains = [file for file in distinct if file not in tests]
    if not found:
        raise UserError(f"{path} has no IDX images file, such as train-images-idx3-ubyte.gz")
    if len(trains) > 1 or len(tests) > 1:
        raise UserError(f"{path} has several sets of images: name one of their files")
    return (trains[0], next(iter(tests), None)) if trains else (tests[0], None)


def _with_labels(images: Path) -> list[Path]:
    name, is_images = _IMAGES_FILE.subn(r"labels\g<1>1", images.name)
    if not is_images:
        raise UserError(f"{images} is not named like an IDX images file, such as train-images-idx3-ubyte.gz")
    plain = name.removesuffix(".gz")
    for labels in map(images.with_name, (name, plain, plain + ".gz")):
        if labels.is_file():
            return [images, labels]
    raise UserError(f"{images} needs its labels beside it, as {name}")


def _read_pair(images_file: Path, labels_file: Path) -> Digits:
    images, labels = read_idx(images_file), read_idx(labels_file)
    if images.ndim != 3 or labels.shape != images.shape[:1] or not images.size:
        raise UserError(
            f"{images_file} and {labels_file} must hold pictures and a label for each, "
            f"but their shapes are {images.shape} and {labels.shape}"
        )
    return Digits(images, labels.astype(np.int64))


def _sample_file() -> Path:
    package = find_spec("sklearn")  # importing it would take a second
    if package is None or package.origin is None:
        raise UserError("the sample of digits comes with scikit-learn: install it, or set data.path")
    return Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"


def _read_sample(path: Path) -> Digits:
    """Each row is 8 x 8 counts of the inked pixels in a cell of 4 x 4, and then the label."""
    from glassgrad.plugins.models.digit_picture import fit_digit

    rows = np.loadtxt(path, dtype=np.int64, delimiter=",")
    return Digits(np.stack([fit_digit(row[:-1].reshape(8, 8) / 16) for row in rows]), rows[:, -1])
