"""A forum's encodings by row. A night in a large forum fetches only the few that it needs."""

from collections.abc import Callable
from typing import Self

import numpy as np

MOST_FETCHED = 0.25  # of the forum; for more, it is quicker to read them all
ABSENT = -1

Fetch = Callable[[np.ndarray], np.ndarray]


class Shelf:
    def __init__(self, size: int, record: np.dtype, fetch: Fetch | None) -> None:
        self._size, self._record, self._fetch = size, record, fetch
        # Room costs nothing until it is written to, and NumPy moves plain bytes far quicker.
        self._held = np.empty(int(MOST_FETCHED * size), f"V{record.itemsize}")
        self._places = np.full(size if fetch else 0, ABSENT, np.int32)
        self._used = 0

    @classmethod
    def of(cls, records: np.ndarray) -> Self:
        shelf = cls(len(records), records.dtype, None)
        shelf._held = records.view(shelf._held.dtype)
        return shelf

    @property
    def is_full(self) -> bool:
        """Until it is, only the thread that owns the store may use it."""
        return self._fetch is None

    def expect(self, count: int) -> None:
        """That about so many will be asked for."""
        if self._fetch and self._used + count > len(self._held):
            self._held = self._fetch(np.arange(self._size)).view(self._held.dtype)
            self._fetch, self._places = None, self._places[:0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self._fetch:
            absent = np.unique(rows[self._places[rows] == ABSENT])
            self.expect(len(absent))
        if self._fetch and len(absent):
            self._keep(absent, self._fetch(absent))
        places = self._places[rows] if self._fetch else rows
        return self._held.take(places).view(self._record)

    def _keep(self, rows: np.ndarray, records: np.ndarray) -> None:
        start, self._used = self._used, self._used + len(rows)
        self._held[start : self._used] = records.view(self._held.dtype)
        self._places[rows] = np.arange(start, self._used)
