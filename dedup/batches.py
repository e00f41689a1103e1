"""Long streams in short lists."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import numpy as np

Item = TypeVar("Item")


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def sliced(rows: "np.ndarray", size: int) -> list["np.ndarray"]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
