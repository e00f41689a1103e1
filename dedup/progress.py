"""Progress bars, drawn on a terminal and nowhere else."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    label: str, items: Iterable[Any] | None = None, *, total: int | None = None, unit: str = "posts"
) -> "tqdm[Any]":
    return tqdm(items, desc=label, total=total, unit=f" {unit}", disable=None, leave=False)
