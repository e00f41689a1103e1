"""Nearest-neighbour search by one kind of embedding, with an index that suits the forum's size."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from dedup.retrieval.candidates import nearest_among, nearest_older, similarity_to_older
from dedup.retrieval.flat import FlatIndex, Index
from dedup.retrieval.gpu import GpuIndex
from dedup.retrieval.ivfpq import SHORTLIST_FACTOR, IvfPqIndex
from dedup.retrieval.vectors import LazyVectors, RecordCache, Vectors

log = logging.getLogger(__name__)

# From both of these on, an approximate index repays the time to build it.
MIN_ROWS_FOR_IVFPQ, MIN_CANDIDATES_FOR_IVFPQ = 80_000, 100_000
MAX_UNSAVED_SHARE = 0.005  # of an index; to redo fewer changes each night is quicker than to save

IndexState = dict[str, np.ndarray]


@dataclass(frozen=True)
class Partition:
    """Questions that may be each other's candidates: one category, or the whole forum."""

    rows: np.ndarray
    vectors: Vectors
    index: Index


class IndexFactory:
    """Chooses and builds each partition's index.

    It restores IVF-PQ indexes from `states`. If it `is_persistent`, it builds one for every large
    partition and updates `states`, for the caller to save until the next run.
    """

    def __init__(
        self,
        device: torch.device,
        may_approximate: bool = True,
        states: Mapping[int, IndexState] | None = None,
        is_persistent: bool = False,
    ) -> None:
        self._device, self._may_approximate = device, may_approximate
        self._is_persistent, self.states = is_persistent, dict(states or {})
        self.has_changed = False

    def build(self, name: int, lazy: LazyVectors, keys: np.ndarray, candidates: int) -> Partition:
        """Build the index that suits retrieving this many candidates in all.

        `keys` identify the vectors across runs.
        """
        is_large = len(lazy) >= MIN_ROWS_FOR_IVFPQ and self._may_approximate
        is_busy = candidates >= MIN_CANDIDATES_FOR_IVFPQ
        if self._device.type == "cuda" and (is_busy or not is_large):
            vectors = lazy.to_quantized() if is_large else lazy.to_array()
            try:
                return Partition(lazy.rows, vectors, GpuIndex(vectors, self._device))
            except torch.OutOfMemoryError:
                log.warning("The forum does not fit on the GPU, so the CPU searches it.")
        if is_large and (is_busy or self._is_persistent or name in self.states):
            return self._build_ivfpq(name, lazy, keys, candidates)
        array = lazy.to_array()
        return Partition(lazy.rows, array, FlatIndex(array))

    def _build_ivfpq(
        self, name: int, lazy: LazyVectors, keys: np.ndarray, candidates: int
    ) -> Partition:
        state = self.states.get(name)
        needs_few_vectors = state and SHORTLIST_FACTOR * candidates < len(lazy)
        vectors: Vectors = lazy if needs_few_vectors else lazy.to_quantized()
        index = IvfPqIndex.restore(vectors, keys, state) if state else IvfPqIndex.build(vectors)
        if self._is_persistent and index.unsaved > MAX_UNSAVED_SHARE * len(keys):
            self.states[name], self.has_changed = index.state(keys), True
        return Partition(lazy.rows, vectors, index)


@dataclass(frozen=True)
class Eligibility:
    """Which questions may be whose candidates. Each array has a value for each row."""

    is_candidate: np.ndarray
    categories: np.ndarray  # a candidate is of its question's category
    oldest: np.ndarray  # and no older than this row
    keys: np.ndarray  # identify the rows across runs


class Retriever:
    """Finds each question's nearest candidates, by the vectors that `embed` makes of records."""

    def __init__(
        self,
        eligibility: Eligibility,
        records: RecordCache,
        embed: Callable[[np.ndarray], np.ndarray],
        factory: IndexFactory,
    ) -> None:
        self.records, self.embed, self.factory = records, embed, factory
        self._eligibility = eligibility
        self._partitions: dict[int, Partition] = {}

    def build_indexes(self, categories: np.ndarray, count: int) -> None:
        """Prepare for one search for `count` candidates in each of these categories."""
        rules = self._eligibility
        for category, is_member in _groups(categories):
            if category not in self._partitions:
                members = np.flatnonzero((rules.categories == category) & rules.is_candidate)
                if len(members):
                    vectors = LazyVectors(self.records, self.embed, members)
                    self._partitions[category] = self.factory.build(
                        category, vectors, rules.keys[members], count * is_member.sum()
                    )

    def search(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's similarities to its `count` nearest older rows, best first, and those rows.

        Where there are too few, the similarity is -inf. A row that is no candidate itself must be
        newer than all that are.
        """
        rules = self._eligibility
        similarities = np.full((len(rows), count), -np.inf, np.float32)
        older = np.zeros(similarities.shape, np.int64)
        for partition, lines in self._by_partition(rules.categories[rows]):
            own = rows[lines]
            oldest = partition.rows.searchsorted(rules.oldest[own])
            if rules.is_candidate[own].all():
                queries = partition.rows.searchsorted(own)
                found = nearest_older(partition.vectors, partition.index, queries, oldest, count)
            else:
                among = range(oldest[0], len(partition.rows))
                found = nearest_among(partition.index, self.embed(self.records[own]), among, count)
            similarities[lines], older[lines] = found[0], partition.rows[found[1]]
        return similarities, older

    def similarity_to(
        self, records: np.ndarray, categories: np.ndarray, starts: np.ndarray
    ) -> np.ndarray:
        """For each row, its highest similarity to one of these records, or -inf if it is near none.

        A record is compared with the rows of its category from its `starts` on, which ascend.
        """
        similarities = np.full(len(self._eligibility.keys), -np.inf, np.float32)
        self.build_indexes(categories, 1)
        for partition, lines in self._by_partition(categories):
            similarities[partition.rows] = similarity_to_older(
                partition.vectors,
                partition.index,
                self.embed(records[lines]),
                partition.rows.searchsorted(starts[lines]),
            )
        return similarities

    def _by_partition(self, categories: np.ndarray) -> Iterator[tuple[Partition, np.ndarray]]:
        for category, is_member in _groups(categories):
            if partition := self._partitions.get(category):
                yield partition, np.flatnonzero(is_member)


def _groups(categories: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    for category in np.unique(categories):
        yield int(category), categories == category
