"""Where a forum's records and search vectors are held: in full, quantized, or loaded on demand."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch

from dedup.io.batches import sliced

MAX_PARTIAL_SHARE = 0.25  # of the forum; beyond this, it is faster to load every record
ABSENT = -1

# Given rows, it yields batches of positions among them, each with its records.
Loader = Callable[[np.ndarray], Iterable[tuple[np.ndarray, np.ndarray]]]

BATCH_SIZE = 8192
BLOCK_BYTES, ROWS_IN_CACHE = 64, 512


class Vectors(Protocol):
    """Vectors by row. Batches of them may differ in width; missing columns count as zeros."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray | slice, /) -> np.ndarray: ...


class QuantizedVectors:
    """Vectors in int8 with a scale for each row, the precision that encodings are stored in."""

    def __init__(self, parts: Iterable[np.ndarray], size: int) -> None:
        self._codes, self._scales = np.empty((size, 0), np.int8), np.empty((size, 1), np.float32)
        start = 0
        for part in parts:
            if part.shape[1] > self._codes.shape[1]:
                self._codes = with_width(self._codes, part.shape[1])
            rows, start = slice(start, start + len(part)), start + len(part)
            self._scales[rows] = np.abs(part).max(axis=1, keepdims=True).clip(min=1e-12) / 127
            self._codes[rows, : part.shape[1]] = (part / self._scales[rows]).round()

    def __len__(self) -> int:
        return len(self._codes)

    def __getitem__(self, rows: np.ndarray | slice, /) -> np.ndarray:
        vectors = self._codes[rows].astype(np.float32)
        vectors *= self._scales[rows]
        return vectors

    def compare(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return each query's inner products with its own line of `rows`.

        The products are scaled, which is less work than scaling the vectors.
        """
        codes = self._codes.take(rows, axis=0).astype(np.float32)
        products = np.vecdot(codes, with_width(queries, codes.shape[2])[:, None])
        return np.asarray(products * self._scales[rows, 0])


def with_width(vectors: np.ndarray, width: int) -> np.ndarray:
    """The vectors, truncated or zero-padded to this width."""
    if width > vectors.shape[1]:
        return np.pad(vectors, [(0, 0), (0, width - vectors.shape[1])])
    return np.ascontiguousarray(vectors[:, :width])


def inner_products(queries: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    # Not NumPy's product, whose BLAS threads keep spinning while others need the cores.
    these, those = (torch.tensor(with_width(some, queries.shape[1])) for some in (queries, vectors))
    return (these @ those.T).numpy()


def top_k(cosines: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The highest `count` values in each line, and their rows, best first."""
    best, indices = torch.from_numpy(cosines).topk(min(count, cosines.shape[1]))
    return best.numpy(), np.take_along_axis(rows, indices.numpy(), axis=1)


class ColumnBlocks:
    """Records, cut into blocks of columns. A block that is zero in all of them takes no memory.

    For a forum of titles, that is a third of each record.
    """

    def __init__(self, capacity: int, dtype: np.dtype) -> None:
        self._capacity, self._dtype, self._size = capacity, dtype, 0
        self._blocks: dict[int, np.ndarray] = {}  # by their first column

    def append(self, records: np.ndarray) -> np.ndarray:
        """Add records, and return their rows."""
        data = records.view(np.uint8).reshape(-1, self._dtype.itemsize)
        first, self._size = self._size, self._size + len(data)
        for start in range(0, self._dtype.itemsize, BLOCK_BYTES):
            part = data[:, start : start + BLOCK_BYTES]
            if start not in self._blocks and part.any():  # untouched pages cost nothing
                self._blocks[start] = np.zeros((self._capacity, part.shape[1]), np.uint8)
            if start in self._blocks:
                self._blocks[start][first : self._size] = part
        return np.arange(first, self._size)

    def take(self, rows: np.ndarray) -> np.ndarray:
        data = np.zeros((rows.size, self._dtype.itemsize), np.uint8)
        batches = sliced(rows.ravel(), ROWS_IN_CACHE), sliced(data, ROWS_IN_CACHE)
        for some, out in zip(*batches, strict=True):
            for start, block in self._blocks.items():
                out[:, start : start + BLOCK_BYTES] = block.take(some, axis=0)
        return data.view(self._dtype).reshape(rows.shape)


class RecordCache:
    """A forum's records by row, loaded on demand. An incremental run needs only a few."""

    def __init__(self, size: int, dtype: np.dtype, load: Loader) -> None:
        self.dtype, self._load, self._records = dtype, load, ColumnBlocks(size, dtype)
        self._slots, self._loaded = np.full(size, ABSENT, np.int32), 0

    @classmethod
    def of(cls, records: np.ndarray) -> Self:
        def load(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            return ((some, records.take(some)) for some in sliced(rows, BATCH_SIZE))

        cache = cls(len(records), records.dtype, load)
        cache.reserve(len(records))
        return cache

    @property
    def is_complete(self) -> bool:
        """Whether all records are in memory. Until then, only the loader's thread may use this."""
        return self._loaded == len(self._slots)

    def reserve(self, count: int) -> None:
        """Prepare for about `count` more rows, by loading everything if that is quicker."""
        if not self.is_complete and self._loaded + count > MAX_PARTIAL_SHARE * len(self._slots):
            self._add(np.flatnonzero(self._slots == ABSENT))

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if not self.is_complete and len(absent := np.unique(rows[self._slots[rows] == ABSENT])):
            self.reserve(len(absent))
            if not self.is_complete:
                self._add(absent)
        return self._records.take(self._slots[rows])

    def put(self, rows: np.ndarray, records: np.ndarray) -> None:
        """Give rows that have not been loaded these records."""
        self._slots[rows] = self._records.append(records)
        self._loaded += len(records)

    def _add(self, rows: np.ndarray) -> None:
        for positions, records in self._load(rows):
            self.put(rows[positions], records)
        if self.is_complete:
            del self._load  # which cannot be sent to Ray's workers


@dataclass(frozen=True)
class LazyVectors:
    """The search vectors of some of a forum's rows, computed from their records on each access."""

    cache: RecordCache
    embed: Callable[[np.ndarray], np.ndarray]
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: np.ndarray | slice, /) -> np.ndarray:
        return self.embed(self.cache[self.rows[positions]])

    def to_array(self) -> np.ndarray:
        parts = list(self._batches())
        width = max(part.shape[1] for part in parts)
        return np.concatenate([with_width(part, width) for part in parts])

    def to_quantized(self) -> QuantizedVectors:
        return QuantizedVectors(self._batches(), len(self))

    def _batches(self) -> Iterator[np.ndarray]:
        self.cache.reserve(len(self))
        return map(self.__getitem__, sliced(np.arange(len(self)), BATCH_SIZE))
