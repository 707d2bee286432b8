"""Hold data out. No split depends on a seed, so runs can be compared."""

import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np
import regex

from glassgrad import UserError

SPLITS = ("train", "validation", "test")
UNUSED = len(SPLITS)

_NOT_WORDING = regex.compile(r"[\p{P}\s]+")


def check_amount(key: str, amount: float) -> None:
    """Refuse what is neither a share nor a count."""
    if not (0 <= amount < 1 or (amount >= 1 and amount % 1 == 0)):
        raise UserError(f"data.{key} must be a share below 1 or a whole count, not {amount!r}")


def held_out(amount: float, total: int, most: int | None = None) -> int:
    """How many of `total` items a share or a count comes to. A share above zero is at least one."""
    if amount >= 1 or amount == 0:
        return int(amount)
    return min(max(1, total - int(round(total * (1 - amount), 6))), most or total)


def sentence_keys(sources: Iterable[str]) -> np.ndarray:
    """A hash of each sentence that ignores case, spacing and punctuation: "Go." is "go!"."""

    def key(sentence: str) -> int:
        wording = _NOT_WORDING.sub("", unicodedata.normalize("NFKC", sentence).casefold())
        return int.from_bytes(hashlib.blake2b(wording.encode(), digest_size=8).digest())

    return np.fromiter(map(key, sources), np.uint64)


def split_by_source(keys: np.ndarray, validation: int, test: int) -> np.ndarray:
    """Each pair's place in `SPLITS`. Pairs with one source stay together, so counts may run a little over."""
    ordered = np.sort(keys)
    places = np.zeros(len(keys), np.uint8)
    taken = 0
    for split, count in (("test", test), ("validation", validation)):
        if count:
            last = ordered[min(taken + count, len(keys)) - 1]
            places[(keys <= last) & (places == 0)] = SPLITS.index(split)
            taken = int(np.count_nonzero(places))
    return places


def split_in_order(total: int, train: int, validation: int, test: int) -> np.ndarray:
    """Each pair's place in `SPLITS`, or `UNUSED`: the first pairs train, and the next are held out."""
    return np.searchsorted(np.cumsum([train, validation, test]), np.arange(total), "right").astype(np.uint8)
