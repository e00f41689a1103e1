"""The confirmed duplicates, as they stood when each question was asked.

A link counts from its newer question on. So a question never sees its own closure, nor any later.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


class History:
    """Questions are rows in order of age, and `links` holds a newer row and an older in each."""

    def __init__(
        self, size: int, links: np.ndarray, vectors: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self._size = size
        links = links[np.lexsort(links.T[::-1])]
        self._closures = np.sort(self._stamp(links[:, 1], links[:, 0]))
        self._is_closed = np.isin(np.arange(size), links[:, 0])
        # Union by size without shortcuts, so that every earlier state can still be read.
        self._parent, self._joined = np.arange(size), np.full(size, size)

        members = np.unique(links)
        sums = dict(zip(members.tolist(), vectors(members), strict=True))
        sizes = dict.fromkeys(sums, 1)
        states = {self._stamp(row, row): (1, sums[row]) for row in sums}
        for newer, older in links.tolist():
            smaller, larger = sorted(map(self._root, (newer, older)), key=sizes.__getitem__)
            if smaller != larger:
                self._parent[smaller], self._joined[smaller] = larger, newer
                sizes[larger] += sizes[smaller]
                sums[larger] = sums[larger] + sums[smaller]
                states[self._stamp(larger, newer)] = sizes[larger], sums[larger]
        self._stamps = np.array(sorted(states), np.int64)
        self._sizes = np.array([states[stamp][0] for stamp in self._stamps], np.int64)
        self._sums = np.array([states[stamp][1] for stamp in self._stamps], np.float32)

    def group(self, rows: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """One row that stands for all those confirmed to repeat each other before `asked`."""
        while (climbs := self._joined[rows] < asked).any():
            rows = np.where(climbs, self._parent[rows], rows)
        return rows

    def is_closed(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._is_closed[rows])

    def times_original(self, rows: np.ndarray, asked: np.ndarray) -> np.ndarray:
        first, last = (self._closures.searchsorted(self._stamp(rows, at)) for at in (0, asked))
        return np.asarray(last - first)

    def size(self, groups: np.ndarray, asked: np.ndarray) -> np.ndarray:
        is_linked, states = self._states(groups, asked)
        sizes = np.ones(groups.shape, np.int64)
        sizes[is_linked] = self._sizes[states]
        return sizes

    def centres(self, groups: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """The mean direction of each group, which must have two members or more."""
        sums = self._sums[self._states(groups, asked)[1]]
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-6))

    def _states(self, groups: np.ndarray, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, last = (self._stamps.searchsorted(self._stamp(groups, at)) for at in (0, asked))
        return last > first, last[last > first] - 1

    def _stamp(self, rows: Any, moments: Any) -> Any:
        """Sorts by row, and then by time."""
        return rows * (self._size + 1) + moments

    def _root(self, row: int) -> int:
        while self._parent[row] != row:
            row = int(self._parent[row])
        return row
