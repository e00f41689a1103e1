"""An inverted, compressed FAISS index. It tunes itself, and follows its vectors as they change.

It only draws up a shortlist, which the vectors themselves then put in order.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch

from dedup.batches import sliced
from dedup.search.flat import FlatIndex, faiss
from dedup.search.vectors import Vectors, best_of, widened

FEW = 20_000  # rows are searched exactly in any case, so that early questions lack no candidate
LISTS_BY_ROOT = 2  # of the number of vectors
TRAINING_PER_LIST, TRAINING_ROUNDS = 32, 6
COLUMNS_PER_CODE, CODE_BITS = 2, 4
SHORTLIST = 4  # times as long as the answer
TRIALS = 2000
CLOSEST = 0.1  # this share of the trials stands for duplicates
RECALL = 0.99  # of those
FEWEST_PROBES, MOST_PROBES = 32, 128
GONE = -1  # the row of a vector that has left; no search asks for it
MOST_GONE = 0.5  # for each vector that is there; after that, the index is built afresh
ADDED_AT_ONCE, COMPARED_AT_ONCE = 16_384, 2048


class InvertedIndex:
    is_exhaustive = False

    def __init__(self, vectors: Vectors, index: Any) -> None:
        self._vectors, self._index, self._flat = vectors, index, FlatIndex(vectors)

    @classmethod
    def build(cls, vectors: Vectors) -> Self:
        lib, lists = faiss(), int(LISTS_BY_ROOT * len(vectors) ** 0.5)
        sample = vectors[_spread(len(vectors), TRAINING_PER_LIST * lists)]
        codes = -(-sample.shape[1] // COLUMNS_PER_CODE)
        sample, recipe = widened(sample, codes * COLUMNS_PER_CODE), f"PQ{codes}x{CODE_BITS}fs"
        index = lib.index_factory(sample.shape[1], f"IVF{lists},{recipe}", lib.METRIC_INNER_PRODUCT)
        for clustering in (index.cp, index.pq.cp):
            clustering.niter, clustering.min_points_per_centroid = TRAINING_ROUNDS, 1
        index.train(sample)
        index.nprobe = _probes_needed(index.quantizer, sample)
        built = cls(vectors, index)
        built._add(np.arange(len(vectors)))
        return built

    @classmethod
    def resume(cls, vectors: Vectors, keys: np.ndarray, saved: Mapping[str, np.ndarray]) -> Self:
        """A saved index, brought up to date. Each vector's key says which one it is."""
        resumed = cls(vectors, faiss().deserialize_index(saved["index"]))
        rows = _places(saved["keys"], keys)
        is_new = np.ones(len(keys), bool)
        is_new[rows[rows != GONE]] = False
        if resumed._index.ntotal + is_new.sum() > (1 + MOST_GONE) * len(keys):
            return cls.build(vectors)
        if not np.array_equal(rows, np.arange(len(rows))):
            resumed._renumber(rows)
        resumed._add(np.flatnonzero(is_new))
        return resumed

    def saved(self, keys: np.ndarray) -> dict[str, np.ndarray]:
        return {"index": faiss().serialize_index(self._index), "keys": keys}

    def nearest(
        self, queries: np.ndarray, rows: range, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(rows) <= FEW:
            return self._flat.nearest(queries, rows, count)
        allowed = faiss().IDSelectorRange(rows.start, rows.stop)
        settings = faiss().SearchParametersIVF(sel=allowed, nprobe=self._index.nprobe)
        asked = widened(queries, self._index.d)
        found = self._index.search(asked, SHORTLIST * count, params=settings)[1]
        is_empty, found = found < 0, found.clip(rows.start)
        cosines = np.where(is_empty, -np.inf, self._cosines(queries, found))
        cosines, found = best_of(cosines, found, count)
        if len(starved := np.flatnonzero(np.isinf(cosines[:, -1]))):
            newest = rows[-max(FEW, count) :]
            spare = self._flat.nearest(queries[starved], newest, count)
            spare[0][(spare[1][:, :, None] == found[starved, None]).any(axis=2)] = -np.inf
            cosines[starved], found[starved] = best_of(
                np.hstack([cosines[starved], spare[0]]),
                np.hstack([found[starved], spare[1]]),
                count,
            )
        return cosines, found

    def _cosines(self, queries: np.ndarray, found: np.ndarray) -> np.ndarray:
        cosines = np.empty(found.shape, np.float32)
        for some in sliced(np.arange(len(found)), max(1, COMPARED_AT_ONCE // found.shape[1])):
            theirs = torch.from_numpy(self._vectors[found[some].ravel()])
            mine = torch.from_numpy(widened(queries[some], theirs.shape[1]))
            cosines[some] = (mine[:, None] @ theirs.unflatten(0, (len(some), -1)).mT)[:, 0].numpy()
        return cosines

    def _add(self, rows: np.ndarray) -> None:
        for some in sliced(rows, ADDED_AT_ONCE):
            self._index.add_with_ids(widened(self._vectors[some], self._index.d), some)

    def _renumber(self, rows: np.ndarray) -> None:
        """Not remove_ids: the codes that it leaves behind spoil those that are added later."""
        lists, rows = self._index.invlists, np.append(rows, GONE)
        for number in range(lists.nlist):
            if size := lists.list_size(number):
                held = faiss().rev_swig_ptr(lists.get_ids(number), size)
                held[:] = rows[held]


def _places(wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    if np.array_equal(wanted, keys[: len(wanted)]):  # as when questions have only been added
        return np.arange(len(wanted))
    order = keys.argsort()
    places = order[keys[order].searchsorted(wanted).clip(max=len(keys) - 1)]
    return np.where(keys[places] == wanted, places, GONE)


def _probes_needed(centres: Any, sample: np.ndarray) -> int:
    """How far down a question's lists its closest neighbour can be, if it is a close one."""
    trials = sample[_spread(len(sample), TRIALS)]
    found = FlatIndex(sample).nearest(trials, range(len(sample)), 2)
    cosines, rows = (both[:, 1] for both in found)  # the first is itself
    close = cosines >= np.quantile(cosines, 1 - CLOSEST)
    probed = centres.search(trials[close], MOST_PROBES)[1]
    is_home = probed == centres.search(sample[rows[close]], 1)[1]
    needed = np.where(is_home.any(axis=1), is_home.argmax(axis=1) + 1, MOST_PROBES)
    return max(FEWEST_PROBES, int(np.quantile(needed, RECALL)))


def _spread(size: int, count: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, count)).astype(np.int64)
