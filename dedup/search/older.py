"""Nearest neighbours among older questions only."""

from collections.abc import Iterator

import numpy as np

from dedup.search.vectors import Index, Vectors, best_of, cosines_between

BLOCK = 512
ARRIVALS_AT_ONCE = 8192
NEIGHBOURS = 100  # that an index names for an arrival, of which some may now prefer it


def nearest_older(
    vectors: Vectors, index: Index, queries: np.ndarray, oldest: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each query row, the `count` nearest rows from its `oldest` up to itself, best first.

    Both `queries` and `oldest` ascend. Where too few rows qualify, the cosine is -inf.
    """
    cosines = np.full((len(queries), count), -np.inf, np.float32)
    rows = np.zeros((len(queries), count), np.int64)
    for block in _blocks(queries):
        mine, starts, asked = queries[block], oldest[block], vectors[queries[block]]
        # The index searches the rows open to every query of the block. Those at either edge are
        # open to some only, and are compared here, so that no query loses a place to a newer row.
        start = min(starts[-1], mine[0])
        shared_cosines, shared_rows = index.nearest(asked, range(start, mine[0]), count)
        edges = np.r_[starts[0] : start, mine[0] : mine[-1]]
        edge_cosines = cosines_between(asked, vectors[edges])
        edge_cosines[(edges < starts[:, None]) | (edges >= mine[:, None])] = -np.inf
        found = np.hstack([shared_cosines, edge_cosines])
        places = np.hstack([shared_rows, np.broadcast_to(edges, edge_cosines.shape)])
        width = min(count, found.shape[1])
        cosines[block, :width], rows[block, :width] = best_of(found, places, count)
    return cosines, rows


def nearness_of_arrivals(vectors: Vectors, index: Index, arrivals: np.ndarray) -> np.ndarray:
    """For each row, its highest cosine with an older arrival; or -inf, if it is near none."""
    nearness = np.full(len(vectors), -np.inf, np.float32)
    if index.is_exhaustive:
        for first in range(0, len(arrivals), ARRIVALS_AT_ONCE):
            some = arrivals[first : first + ARRIVALS_AT_ONCE]
            theirs = vectors[some]
            for start in range(some[0] + 1, len(vectors), BLOCK):
                rows = np.arange(start, min(start + BLOCK, len(vectors)))
                cosines = cosines_between(vectors[rows], theirs)
                best = cosines.max(axis=1, where=some < rows[:, None], initial=-np.inf)
                nearness[rows] = np.maximum(nearness[rows], best)
        return nearness
    for block in _blocks(arrivals):
        some = arrivals[block]
        cosines, rows = index.nearest(vectors[some], range(some[0] + 1, len(vectors)), NEIGHBOURS)
        is_newer = rows > some[:, None]
        np.maximum.at(nearness, rows[is_newer], cosines[is_newer])
    return nearness


def _blocks(rows: np.ndarray) -> Iterator[slice]:
    """Runs of ascending rows that lie within BLOCK of each other."""
    start = 0
    while start < len(rows):
        stop = int(np.searchsorted(rows, rows[start] + BLOCK))
        yield slice(start, stop)
        start = stop
