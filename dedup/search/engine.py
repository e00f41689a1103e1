"""Exact search by inner product, with FAISS."""

from functools import cache
from importlib import import_module, metadata
from typing import Any

import numpy as np

from dedup.errors import DedupError


@cache
def faiss() -> Any:
    builds = ("faiss-cpu", "faiss-gpu")
    if all(any(metadata.distributions(name=build)) for build in builds):
        raise DedupError(
            "faiss-cpu and faiss-gpu are both installed, and overwrite each other's files. "
            "Run `pip uninstall faiss-cpu faiss-gpu`, then install one of them."
        )
    return import_module("faiss")


def limit_threads(count: int) -> None:
    """For the searches that the calling thread makes."""
    faiss().omp_set_num_threads(count)


def cosines_between(queries: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    # Not NumPy's product: its threads would spin on while FAISS's want the cores.
    return np.asarray(faiss().pairwise_distances(queries, vectors, faiss().METRIC_INNER_PRODUCT))


def nearest(queries: np.ndarray, vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each query's highest cosines and their rows, best first; fewer if there are fewer vectors."""
    count = min(count, len(vectors))
    if not count:
        return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
    cosines, rows = faiss().knn(queries, vectors, count, metric=faiss().METRIC_INNER_PRODUCT)
    return cosines, rows
