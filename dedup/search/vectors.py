"""Vectors that are held in some smaller form, and what is asked of any index of them."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
import torch


class Vectors(Protocol):
    """Two lots of them may differ in width. The columns that one lacks count as zeros."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray | slice, /) -> np.ndarray: ...


class Index(Protocol):
    is_exhaustive: bool  # whether it can afford to compare every row with a few others

    def nearest(
        self, queries: np.ndarray, rows: range, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each query's highest cosines among these rows, and their rows, in any order.

        There may be fewer columns than `count`. A place that stays empty has the cosine -inf.
        """


class CompactVectors:
    """A byte for each number, which is all that a title's encoding has."""

    def __init__(self, parts: Iterable[np.ndarray], size: int) -> None:
        self._bytes, self._scales = np.empty((size, 0), np.int8), np.empty((size, 1), np.float32)
        start = 0
        for part in parts:
            if part.shape[1] > self._bytes.shape[1]:
                self._bytes = widened(self._bytes, part.shape[1])
            rows, start = slice(start, start + len(part)), start + len(part)
            self._scales[rows] = np.abs(part).max(axis=1, keepdims=True).clip(min=1e-12) / 127
            self._bytes[rows, : part.shape[1]] = (part / self._scales[rows]).round()

    def __len__(self) -> int:
        return len(self._bytes)

    def __getitem__(self, rows: np.ndarray | slice, /) -> np.ndarray:
        vectors = self._bytes[rows].astype(np.float32)
        vectors *= self._scales[rows]
        return vectors


def widened(vectors: np.ndarray, width: int) -> np.ndarray:
    """Cut or padded to this width."""
    if width > vectors.shape[1]:
        return np.pad(vectors, [(0, 0), (0, width - vectors.shape[1])])
    return np.ascontiguousarray(vectors[:, :width])


def cosines_between(queries: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    # Not NumPy's product: its threads would spin on while the others want the cores.
    these, those = (torch.tensor(widened(some, queries.shape[1])) for some in (queries, vectors))
    return (these @ those.T).numpy()


def best_of(cosines: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The highest `count` of each line, best first."""
    best, places = torch.from_numpy(cosines).topk(min(count, cosines.shape[1]))
    return best.numpy(), np.take_along_axis(rows, places.numpy(), axis=1)
