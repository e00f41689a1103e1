"""A forum's questions in order of age, as a few columns: some 60 bytes for each."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import blake2b
from typing import Self

import numpy as np

from dedup.io.batches import batched
from dedup.io.keys import is_among, keys_of, packed, unpacked
from dedup.records import Entry, now

BATCH_SIZE = 10_000
NO_DATE = np.iinfo(np.int64).min  # NumPy's NaT, which sorts first as a number
EPOCH, MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


@dataclass(frozen=True)
class QuestionIndex:
    ids: np.ndarray
    id_lengths: np.ndarray  # in characters
    times: np.ndarray  # in microseconds
    digests: np.ndarray  # of the texts
    categories: np.ndarray  # digests of the names
    authors: np.ndarray  # digests, or 0 where the author is not known

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Self:
        parts = [_columns(some) for some in batched(entries, BATCH_SIZE)] or [_columns([])]
        mixed = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return mixed.take(np.lexsort((mixed.ids, mixed.id_lengths, mixed.times)))

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray] | None) -> Self | None:
        """Rebuild the index from cached columns, or return None if they are missing or outdated."""
        is_usable = arrays and arrays.keys() == {column.name for column in fields(cls)}
        return cls(**arrays) if arrays and is_usable else None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def dates(self) -> np.ndarray:
        return self.times.view("datetime64[us]")

    def ids_of(self, rows: np.ndarray) -> list[str]:
        return unpacked(self.ids[rows])

    def has(self, ids: Iterable[str]) -> np.ndarray:
        """For each row, whether its id is one of these."""
        return is_among(self.ids, packed(ids))

    def row_of(self, ids: Iterable[str]) -> dict[str, int]:
        rows = np.flatnonzero(self.has(ids))
        return dict(zip(self.ids_of(rows), rows.tolist(), strict=True))

    def distinct(self, rows: np.ndarray) -> np.ndarray:
        """Keep only the first of these rows for each text."""
        return np.sort(rows[np.unique(keys_of(self.digests[rows]), return_index=True)[1]])

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def older_counts(self, others: Self) -> np.ndarray:
        """For each of the other questions, how many of these are older."""
        starts, stops = (self.times.searchsorted(others.times, side) for side in ("left", "right"))
        counts = [
            bisect_left(range(len(self)), others._age(row), start, stop, key=self._age)
            for row, (start, stop) in enumerate(zip(starts, stops, strict=True))
        ]
        return np.array(counts, np.int64)

    def inserted(self, others: Self, places: np.ndarray | int) -> Self:
        columns = zip(vars(self).values(), vars(others).values(), strict=True)
        return type(self)(
            *(np.insert(old.astype(np.result_type(old, new)), places, new) for old, new in columns)
        )

    def with_query(self, text_digest: str) -> Self:
        """These questions, and after them a text from outside that is asked now."""
        latest = self.dates[-1].item() if len(self) else None
        query = self.of([Entry("", latest and max(latest, now()), text_digest, "")])
        return self.inserted(query, len(self))

    def _age(self, row: int) -> tuple[int, int, bytes]:
        return self.times[row], self.id_lengths[row], self.ids[row]


@lru_cache(maxsize=10_000)
def _category_key(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest())


def _columns(entries: Sequence[Entry]) -> list[np.ndarray]:
    dates = (entry.created_at for entry in entries)
    return [
        packed(entry.id for entry in entries),
        np.array([len(entry.id) for entry in entries], np.uint8),
        np.array([(date - EPOCH) // MICROSECOND if date else NO_DATE for date in dates], np.int64),
        np.array([entry.text_digest for entry in entries], "S32"),
        np.array([_category_key(entry.category) for entry in entries], np.uint64),
        np.array([int(entry.author[:8] or "0", 16) for entry in entries], np.uint32),
    ]
