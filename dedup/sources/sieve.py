"""Pass over the rows that are just as the last run read them, before any work is spent on them."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from dedup.batches import batched

Row = TypeVar("Row")

AT_ONCE = 500
UNKNOWABLE = 0  # the mark of a row that must be read every time


class Sieve:
    """Knows a row by its mark: a digest of its raw values and all that decides their meaning."""

    def __init__(self, known: np.ndarray, settings: str) -> None:
        self._known, self._settings = np.append(known, np.iinfo(np.uint64).max), settings
        self._met = np.zeros(len(self._known), bool)
        # Marks are evenly spread, so their first bits nearly always say where they are.
        bits = len(self._known).bit_length() + 2
        self._shift, self._guesses = np.uint64(64 - bits), np.zeros(2**bits, np.int32)
        self._guesses[self._known >> self._shift] = np.arange(len(self._known))
        self.mark = UNKNOWABLE  # of the row that was let through last

    @property
    def met(self) -> np.ndarray:
        """For each of the known marks, which ascend, whether its row has come by."""
        return self._met[:-1]

    def sift(
        self,
        rows: Iterable[Row],
        values: Callable[[Row], object],
        layout: object = None,
    ) -> Iterator[Row]:
        seed = xxh3_64_intdigest(repr((self._settings, layout)).encode())
        for batch in batched(rows, AT_ONCE):
            try:
                raw = map(pickle.dumps, map(values, batch))
                marks = np.fromiter(map(xxh3_64_intdigest, raw, repeat(seed)), np.uint64)
            except (TypeError, pickle.PicklingError):  # some driver's own type
                marks = np.full(len(batch), UNKNOWABLE, np.uint64)
            places = self._guesses[marks >> self._shift]
            is_wrong = self._known[places] != marks
            places[is_wrong] = self._known.searchsorted(marks[is_wrong])
            is_known = (self._known[places] == marks) & (marks != UNKNOWABLE)
            self._met[places[is_known]] = True
            for place in np.flatnonzero(~is_known).tolist():
                self.mark = int(marks[place])
                yield batch[place]
