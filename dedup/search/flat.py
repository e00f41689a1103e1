"""Exact search by inner product, with FAISS."""

from functools import cache
from importlib import import_module, metadata
from typing import Any

import numpy as np

from dedup.errors import DedupError
from dedup.search.vectors import Vectors, widened


@cache
def faiss() -> Any:
    builds = ("faiss-cpu", "faiss-gpu")
    if all(any(metadata.distributions(name=build)) for build in builds):
        raise DedupError(
            "faiss-cpu and faiss-gpu are both installed, and overwrite each other's files. "
            "Run `pip uninstall faiss-cpu faiss-gpu`, then install one of them."
        )
    return import_module("faiss")


class FlatIndex:
    is_exhaustive = True

    def __init__(self, vectors: Vectors) -> None:
        self._vectors = vectors
        faiss()  # now, so that worker threads find it loaded and can share out its cores

    def nearest(
        self, queries: np.ndarray, rows: range, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if not rows:
            return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
        among, metric = self._vectors[rows.start : rows.stop], faiss().METRIC_INNER_PRODUCT
        queries = widened(queries, among.shape[1])
        cosines, found = faiss().knn(queries, among, min(count, len(among)), metric=metric)
        return cosines, found + rows.start
