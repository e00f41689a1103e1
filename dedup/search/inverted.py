"""An inverted FAISS index, which tunes itself to the vectors that it holds."""

import numpy as np

from dedup.search.engine import faiss, nearest

LISTS_BY_ROOT = 2  # of the number of vectors
TRAINING_PER_LIST, TRAINING_ROUNDS = 40, 8
TRIALS = 2000
CLOSEST = 0.25  # this share of the trials stands for duplicates
RECALL = 0.995  # of those
FEWEST_PROBES, MOST_PROBES = 16, 128


class InvertedIndex:
    def __init__(self, vectors: np.ndarray) -> None:
        lib, (size, width) = faiss(), vectors.shape
        lists = int(LISTS_BY_ROOT * size**0.5)
        kind, metric = lib.ScalarQuantizer.QT_8bit, lib.METRIC_INNER_PRODUCT
        self._centres = lib.IndexFlatIP(width)
        self._index = lib.IndexIVFScalarQuantizer(self._centres, width, lists, kind, metric, False)
        self._index.cp.niter, self._index.cp.min_points_per_centroid = TRAINING_ROUNDS, 1
        self._index.train(_spread(vectors, TRAINING_PER_LIST * lists))
        self._index.add(vectors)
        self.probes = self._probes_needed(vectors)

    def nearest(
        self, queries: np.ndarray, rows: range, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best of these rows that the probed lists hold. Where they hold too few, -inf."""
        # Each list is in order of age, so the rows outside the range cost nothing.
        allowed = faiss().IDSelectorRange(int(rows.start), int(rows.stop), True)
        settings = faiss().SearchParametersIVF(sel=allowed, nprobe=self.probes)
        cosines, found = self._index.search(queries, count, params=settings)
        return np.where(found < 0, -np.inf, cosines), found.clip(0)

    def _probes_needed(self, vectors: np.ndarray) -> int:
        """How far down a question's lists its closest neighbour can be, if it is a close one."""
        trials = _spread(vectors, TRIALS)
        cosines, rows = (both[:, 1] for both in nearest(trials, vectors, 2))  # the first is itself
        close = cosines >= np.quantile(cosines, 1 - CLOSEST)
        probed = self._centres.search(trials[close], MOST_PROBES)[1]
        is_home = probed == self._centres.search(vectors[rows[close]], 1)[1]
        needed = np.where(is_home.any(axis=1), is_home.argmax(axis=1) + 1, MOST_PROBES)
        return max(FEWEST_PROBES, int(np.quantile(needed, RECALL)))


def _spread(vectors: np.ndarray, count: int) -> np.ndarray:
    return np.ascontiguousarray(vectors[:: max(1, len(vectors) // count)])
