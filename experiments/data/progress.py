"""Show that a long pass over the data is under way."""

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def progress(items: Iterable[Item], doing: str, unit: str) -> Iterable[Item]:
    """`items`, counted on a terminal once they have taken two seconds."""
    from tqdm import tqdm

    return tqdm(items, doing, unit=f" {unit}", unit_scale=True, delay=2, leave=False, disable=None)
