"""An IVF-PQ index that tunes its own nprobe, and is updated as its vectors change.

It only yields a shortlist, which is then rescored with the vectors themselves.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from dedup.io.batches import sliced
from dedup.retrieval.flat import FlatIndex, faiss
from dedup.retrieval.vectors import QuantizedVectors, Vectors, top_k, with_width

MAX_EXACT_ROWS = 20_000  # a range this short is searched exactly, so early questions lack nothing
LISTS_PER_SQRT = 2  # of the number of vectors
TRAINING_PER_LIST, KMEANS_ITERATIONS = 32, 6
COLUMNS_PER_CODE, CODE_BITS = 2, 4
SHORTLIST_FACTOR = 2  # the shortlist's length over the number of results
TUNING_QUERIES = 2000
DUPLICATE_SHARE = 0.1  # of the tuning queries: those whose neighbours are closest
TARGET_RECALL = 0.99  # of those neighbours
MIN_PROBES, MAX_PROBES = 32, 128
DELETED = -1  # the id of a removed vector, which no search selects
MAX_DELETED_SHARE = 0.5  # beyond this, the index is rebuilt
ADDED_PER_BATCH, COMPARED_PER_BATCH = 16_384, 1024


class IvfPqIndex:
    is_exhaustive = False

    def __init__(self, vectors: Vectors, index: Any) -> None:
        self._vectors, self._index, self._flat = vectors, index, FlatIndex(vectors)
        self.unsaved = 0  # the vectors that were added or removed since it was saved

    @classmethod
    def build(cls, vectors: Vectors) -> Self:
        lib, lists = faiss(), int(LISTS_PER_SQRT * len(vectors) ** 0.5)
        sample = vectors[_evenly_spaced(len(vectors), TRAINING_PER_LIST * lists)]
        codes = -(-sample.shape[1] // COLUMNS_PER_CODE)
        sample, codec = with_width(sample, codes * COLUMNS_PER_CODE), f"PQ{codes}x{CODE_BITS}fs"
        index = lib.index_factory(sample.shape[1], f"IVF{lists},{codec}", lib.METRIC_INNER_PRODUCT)
        for clustering in (index.cp, index.pq.cp):
            clustering.niter, clustering.min_points_per_centroid = KMEANS_ITERATIONS, 1
        index.train(sample)
        index.nprobe = _tune_nprobe(index.quantizer, sample)
        built = cls(vectors, index)
        built._add(np.arange(len(vectors)))
        return built

    @classmethod
    def restore(cls, vectors: Vectors, keys: np.ndarray, state: Mapping[str, np.ndarray]) -> Self:
        """Load a saved index and bring it up to date. `keys` identify the vectors across runs."""
        restored = cls(vectors, faiss().deserialize_index(state["index"]))
        rows = _positions(state["keys"], keys)
        is_new = np.ones(len(keys), bool)
        is_new[rows[rows != DELETED]] = False
        if restored._index.ntotal + is_new.sum() > (1 + MAX_DELETED_SHARE) * len(keys):
            return cls.build(vectors)
        if not np.array_equal(rows, np.arange(len(rows))):
            restored._remap_ids(rows)
            restored.unsaved += int(np.count_nonzero(rows == DELETED))
        restored._add(np.flatnonzero(is_new))
        return restored

    def state(self, keys: np.ndarray) -> dict[str, np.ndarray]:
        return {"index": faiss().serialize_index(self._index), "keys": keys}

    def nearest(
        self, queries: np.ndarray, rows: range, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(rows) <= MAX_EXACT_ROWS:
            return self._flat.nearest(queries, rows, count)
        found = _search(self._index, queries, rows, count)
        is_empty, found = found < 0, found.clip(rows.start)
        cosines = np.where(is_empty, -np.inf, self._rescore(queries, found))
        cosines, found = top_k(cosines, found, count)
        if len(short := np.flatnonzero(np.isinf(cosines[:, -1]))):
            newest = rows[-max(MAX_EXACT_ROWS, count) :]
            exact = self._flat.nearest(queries[short], newest, count)
            exact[0][(exact[1][:, :, None] == found[short, None]).any(axis=2)] = -np.inf
            cosines[short], found[short] = top_k(
                np.hstack([cosines[short], exact[0]]),
                np.hstack([found[short], exact[1]]),
                count,
            )
        return cosines, found

    def _rescore(self, queries: np.ndarray, found: np.ndarray) -> np.ndarray:
        cosines = np.empty(found.shape, np.float32)
        for some in sliced(np.arange(len(found)), max(1, COMPARED_PER_BATCH // found.shape[1])):
            if isinstance(self._vectors, QuantizedVectors):
                cosines[some] = self._vectors.compare(queries[some], found[some])
            else:
                theirs = self._vectors[found[some].ravel()]
                mine = with_width(queries[some], theirs.shape[1])[:, None]
                cosines[some] = np.vecdot(theirs.reshape(*found[some].shape, -1), mine)
        return cosines

    def _add(self, rows: np.ndarray) -> None:
        self.unsaved += len(rows)
        for some in sliced(rows, ADDED_PER_BATCH):
            self._index.add_with_ids(with_width(self._vectors[some], self._index.d), some)

    def _remap_ids(self, rows: np.ndarray) -> None:
        """Renumber the entries in place.

        FAISS's remove_ids would leave codes behind, which spoil those that are added later.
        """
        lists, rows = self._index.invlists, np.append(rows, DELETED)
        for number in range(lists.nlist):
            if size := lists.list_size(number):
                ids = faiss().rev_swig_ptr(lists.get_ids(number), size)
                ids[:] = rows[ids]


def _search(index: Any, queries: np.ndarray, rows: range, count: int) -> np.ndarray:
    """Return each query's shortlist for `count` results. An empty slot is negative."""
    allowed = faiss().IDSelectorRange(rows.start, rows.stop)
    settings = faiss().SearchParametersIVF(sel=allowed, nprobe=index.nprobe)
    # Importing faiss.contrib.torch_utils, as the GPU search does, replaces `search` with a
    # version that takes no `params`. The original remains as `search_numpy`.
    search = getattr(index, "search_numpy", index.search)
    padded = with_width(queries, index.d)
    return np.asarray(search(padded, SHORTLIST_FACTOR * count, params=settings)[1])


def _positions(wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    if np.array_equal(wanted, keys[: len(wanted)]):  # as when questions have only been added
        return np.arange(len(wanted))
    order, wanted_order = keys.argsort(), wanted.argsort()  # a search in order stays in the cache
    positions = np.empty(len(wanted), np.int64)
    positions[wanted_order] = order.take(
        keys[order].searchsorted(wanted[wanted_order]), mode="clip"
    )
    return np.where(keys[positions] == wanted, positions, DELETED)


def _tune_nprobe(centroids: Any, sample: np.ndarray) -> int:
    """Find how many lists a query must probe to reach its nearest neighbour, if that is close."""
    queries = sample[_evenly_spaced(len(sample), TUNING_QUERIES)]
    found = FlatIndex(sample).nearest(queries, range(len(sample)), 2)
    cosines, rows = (both[:, 1] for both in found)  # the first is itself
    close = cosines >= np.quantile(cosines, 1 - DUPLICATE_SHARE)
    probed = centroids.search(queries[close], MAX_PROBES)[1]
    is_hit = probed == centroids.search(sample[rows[close]], 1)[1]
    needed = np.where(is_hit.any(axis=1), is_hit.argmax(axis=1) + 1, MAX_PROBES)
    return max(MIN_PROBES, int(np.quantile(needed, TARGET_RECALL)))


def _evenly_spaced(size: int, count: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, count)).astype(np.int64)
