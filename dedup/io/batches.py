"""Working through long streams in batches, with a progress bar."""

import io
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from tqdm import tqdm

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 30

_is_logged = ContextVar("is_logged", default=False)


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def sliced(rows: "np.ndarray", size: int) -> list["np.ndarray"]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def progress(
    label: str, items: Iterable[Any] | None = None, *, total: int | None = None, unit: str = "posts"
) -> "tqdm[Any]":
    """Return a progress bar that is drawn only on a terminal."""
    output: dict[str, Any] = {"disable": None}
    if _is_logged.get() and not sys.stderr.isatty():
        output = {"file": _LogLines(), "ncols": 0, "position": 0, "miniters": 1}
        output |= dict.fromkeys(("delay", "mininterval"), SECONDS_BETWEEN_LINES)
    return tqdm(items, desc=label, total=total, unit=f" {unit}", leave=False, **output)


@contextmanager
def logged_progress() -> Iterator[None]:
    """Without a terminal, log a line now and then in place of each bar."""
    token = _is_logged.set(True)
    try:
        yield
    finally:
        _is_logged.reset(token)


class _LogLines(io.StringIO):
    def write(self, text: str) -> int:
        if line := text.strip():
            log.info("%s", line)
        return len(text)
