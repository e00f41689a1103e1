"""Skip the rows that are just as the last run read them, before any work is spent on them."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from dedup.io.batches import batched

Row = TypeVar("Row")

BATCH_SIZE = 1000
NO_HASH = 0  # of a row that must be read every time


class RowHashFilter:
    """Recognises a row by a hash of its raw values and of the settings that give them meaning."""

    def __init__(self, known: np.ndarray, settings: str) -> None:
        self._known, self._settings = np.append(known, np.iinfo(np.uint64).max), settings
        self._seen = np.zeros(len(self._known), bool)
        # Hashes are evenly spread, so their first bits nearly always give their index.
        bits = len(self._known).bit_length() + 2
        self._shift, self._buckets = np.uint64(64 - bits), np.zeros(2**bits, np.int32)
        self._buckets[self._known >> self._shift] = np.arange(len(self._known))
        self.last_hash = NO_HASH  # of the row that was let through last

    @property
    def seen(self) -> np.ndarray:
        """For each of the known hashes, in ascending order, whether its row has been read."""
        return self._seen[:-1]

    def filter(
        self,
        rows: Iterable[Row],
        values: Callable[[Row], object],
        layout: object = None,
    ) -> Iterator[Row]:
        """Yield the rows whose hashes are not known."""
        seed = xxh3_64_intdigest(repr((self._settings, layout)).encode())
        for batch in batched(rows, BATCH_SIZE):
            try:
                raw = map(pickle.dumps, map(values, batch))
                hashes = np.fromiter(map(xxh3_64_intdigest, raw, repeat(seed)), np.uint64)
            except (TypeError, pickle.PicklingError):  # some driver's own type
                hashes = np.full(len(batch), NO_HASH, np.uint64)
            indices = self._buckets[hashes >> self._shift]
            is_wrong = self._known[indices] != hashes
            indices[is_wrong] = self._known.searchsorted(hashes[is_wrong])
            is_known = (self._known[indices] == hashes) & (hashes != NO_HASH)
            self._seen[indices[is_known]] = True
            for index in np.flatnonzero(~is_known).tolist():
                self.last_hash = int(hashes[index])
                yield batch[index]
