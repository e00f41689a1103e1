"""Nearest neighbours among older questions only."""

from collections.abc import Iterator

import numpy as np

from dedup.search.engine import cosines_between, nearest
from dedup.search.inverted import InvertedIndex

BLOCK = 512
FEW = 20_000  # rows are searched exactly in any case, so that early questions lack no candidate
SLACK = 1e-4  # for rounding, between a stored cosine and the same one computed again


def nearest_older(
    vectors: np.ndarray,
    queries: np.ndarray,
    oldest: np.ndarray,
    count: int,
    index: InvertedIndex | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """For each query row, the `count` nearest rows from its `oldest` up to itself, best first.

    Both `queries` and `oldest` ascend. Where too few rows qualify, the cosine is -inf.
    """
    cosines = np.full((len(queries), count), -np.inf, np.float32)
    rows = np.zeros((len(queries), count), np.int64)
    for block in _blocks(queries):
        mine, starts = queries[block], oldest[block]
        # FAISS searches the rows open to every query of the block. Those at either edge are open
        # to some only, and are compared here, so that no query loses a place to a newer row.
        start = min(starts[-1], mine[0])
        if index and mine[0] - start > FEW:
            shared_cosines, shared_rows = index.nearest(vectors[mine], range(start, mine[0]), count)
        else:
            shared_cosines, shared_rows = nearest(vectors[mine], vectors[start : mine[0]], count)
            shared_rows += start
        edges = np.r_[starts[0] : start, mine[0] : mine[-1]]
        edge_cosines = cosines_between(vectors[mine], vectors[edges])
        edge_cosines[(edges < starts[:, None]) | (edges >= mine[:, None])] = -np.inf

        found = np.hstack([shared_cosines, edge_cosines])
        places = np.hstack([shared_rows, np.broadcast_to(edges, edge_cosines.shape)])
        best = np.argsort(-found, axis=1)[:, :count]
        cosines[block, : best.shape[1]] = np.take_along_axis(found, best, axis=1)
        rows[block, : best.shape[1]] = np.take_along_axis(places, best, axis=1)
    return cosines, rows


def displaced(vectors: np.ndarray, arrivals: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The rows that have an older arrival within their reach, and so among their candidates now."""
    found = [np.empty(0, np.int64)]
    settled = np.flatnonzero(np.isfinite(reach))
    for block in _blocks(settled):
        rows = settled[block]
        older = arrivals[arrivals < rows[-1]]
        close = vectors[rows] @ vectors[older].T >= reach[rows, None] - SLACK
        found.append(rows[(close & (older < rows[:, None])).any(axis=1)])
    return np.concatenate(found)


def _blocks(rows: np.ndarray) -> Iterator[slice]:
    """Runs of ascending rows that lie within BLOCK of each other."""
    start = 0
    while start < len(rows):
        stop = int(np.searchsorted(rows, rows[start] + BLOCK))
        yield slice(start, stop)
        start = stop
