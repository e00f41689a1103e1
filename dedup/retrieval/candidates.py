"""Nearest-neighbour search among older questions only, and the candidates that it yields."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dedup.io.batches import sliced
from dedup.retrieval.flat import Index
from dedup.retrieval.vectors import Vectors, inner_products, top_k

NO_ROW = -1

BLOCK_SIZE = 512
QUERIES_PER_BATCH = 8192
NEWER_NEIGHBOURS = 100  # how many newer rows an approximate index checks for each query


class Candidates(NamedTuple):
    """A row for each question, and a column for each of its candidates."""

    rows: np.ndarray
    older: np.ndarray
    similarities: np.ndarray  # -inf where there is no candidate
    exact_duplicates: np.ndarray  # an older row with the same text, or NO_ROW; if so, no candidates

    @property
    def exists(self) -> np.ndarray:
        return np.asarray(np.isfinite(self.similarities))

    @property
    def older_or_own(self) -> np.ndarray:
        """`older`, with the question's own row where there is no candidate."""
        return np.where(self.exists, self.older, self.rows[:, None])

    def take(self, lines: np.ndarray) -> "Candidates":
        return Candidates(*(column[lines] for column in self))


def merged(first: Candidates, second: Candidates) -> Candidates:
    """The union of two retrievers' candidates for the same questions, the first's columns first."""
    is_repeat = (second.older[:, :, None] == first.older_or_own[:, None]).any(axis=2)
    similarities = np.where(is_repeat, -np.inf, second.similarities)
    return first._replace(
        older=np.hstack([first.older, second.older]),
        similarities=np.hstack([first.similarities, similarities]),
    )


def nearest_older(
    vectors: Vectors, index: Index, queries: np.ndarray, oldest: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each query row, the `count` nearest rows from its `oldest` up to itself, best first.

    Both `queries` and `oldest` ascend. Where too few rows qualify, the cosine is -inf.
    """
    cosines = np.full((len(queries), count), -np.inf, np.float32)
    rows = np.zeros((len(queries), count), np.int64)
    for block in _blocks(queries):
        own, starts, query_vectors = queries[block], oldest[block], vectors[queries[block]]
        # The index searches the rows open to every query of the block. Those at either edge are
        # open to some only, and are compared here, so that no query loses a place to a newer row.
        start = min(starts[-1], own[0])
        shared_cosines, shared_rows = index.nearest(query_vectors, range(start, own[0]), count)
        edges = np.r_[starts[0] : start, own[0] : own[-1]]
        edge_cosines = inner_products(query_vectors, vectors[edges])
        edge_cosines[(edges < starts[:, None]) | (edges >= own[:, None])] = -np.inf
        found = np.hstack([shared_cosines, edge_cosines])
        found_rows = np.hstack([shared_rows, np.broadcast_to(edges, edge_cosines.shape)])
        width = min(count, found.shape[1])
        cosines[block, :width], rows[block, :width] = top_k(found, found_rows, count)
    return cosines, rows


def nearest_among(
    index: Index, queries: np.ndarray, rows: range, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `nearest_older`, for vectors from outside the index, which may have any of these rows."""
    cosines, found = index.nearest(queries, rows, count)
    padding = (0, 0), (0, count)
    return top_k(np.pad(cosines, padding, constant_values=-np.inf), np.pad(found, padding), count)


def similarity_to_older(
    vectors: Vectors, index: Index, queries: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """For each row, its highest similarity to a query that is older; or -inf, if it is near none.

    A query is older than the rows from its `starts` on, which ascend.
    """
    similarities = np.full(len(vectors), -np.inf, np.float32)
    if index.is_exhaustive:
        for some in sliced(np.arange(len(queries)), QUERIES_PER_BATCH):
            batch = queries[some]
            for rows in sliced(np.arange(starts[some[0]], len(vectors)), BLOCK_SIZE):
                cosines = inner_products(vectors[rows], batch)
                best = cosines.max(axis=1, where=starts[some] <= rows[:, None], initial=-np.inf)
                similarities[rows] = np.maximum(similarities[rows], best)
        return similarities
    for block in _blocks(starts):
        newer = range(starts[block.start], len(vectors))
        cosines, rows = index.nearest(queries[block], newer, NEWER_NEIGHBOURS)
        is_newer = rows >= starts[block, None]
        np.maximum.at(similarities, rows[is_newer], cosines[is_newer])
    return similarities


def _blocks(rows: np.ndarray) -> Iterator[slice]:
    """Slices of ascending rows that lie within BLOCK_SIZE of each other."""
    start = 0
    while start < len(rows):
        stop = int(np.searchsorted(rows, rows[start] + BLOCK_SIZE))
        yield slice(start, stop)
        start = stop
