"""The forum as retrieval sees it: which questions may be matched, and by which index."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
import torch

from dedup.config import Policy
from dedup.io.keys import is_among, keys_of
from dedup.models.base import Model
from dedup.records import Entry, Link
from dedup.retrieval.candidates import NO_ROW, Candidates, nearest_older, similarity_to_arrivals
from dedup.retrieval.flat import FlatIndex, Index
from dedup.retrieval.gpu import GpuIndex
from dedup.retrieval.ivfpq import SHORTLIST_FACTOR, IvfPqIndex
from dedup.retrieval.question_index import NO_DATE, QuestionIndex
from dedup.retrieval.vectors import EmbeddingCache, LazyVectors, Vectors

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

    def nearest_older(
        self, queries: np.ndarray, oldest: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self.index, GpuIndex):
            return self.index.nearest_older(queries, oldest, count)
        return nearest_older(self.vectors, self.index, queries, oldest, count)


class IndexFactory:
    """Chooses and builds each partition's index.

    Given `states`, even empty ones, it restores IVF-PQ indexes from them and updates them, for the
    caller to save until the next run.
    """

    def __init__(
        self, may_approximate: bool, states: Mapping[int, IndexState] | None = None
    ) -> None:
        self._may_approximate = may_approximate
        self._is_persistent, self.states = states is not None, dict(states or {})
        self.has_changed = False

    def build(self, name: int, lazy: LazyVectors, keys: np.ndarray, candidates: int) -> Partition:
        """For retrieving so many candidates in all. `keys` identify the vectors across runs."""
        is_large = len(lazy) >= MIN_ROWS_FOR_IVFPQ and self._may_approximate
        is_busy = candidates >= MIN_CANDIDATES_FOR_IVFPQ
        if lazy.model.device.type == "cuda" and (is_busy or not is_large):
            vectors = lazy.to_quantized() if is_large else lazy.to_array()
            try:
                return Partition(lazy.rows, vectors, GpuIndex(vectors, lazy.model.device))
            except torch.OutOfMemoryError:
                log.warning("The forum does not fit on the GPU, so the CPU searches it.")
        if is_large and (is_busy or self._is_persistent):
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


class Corpus:
    """A forum's encoded questions, oldest first, under a policy of which may be matched."""

    def __init__(
        self, questions: QuestionIndex, encodings: EmbeddingCache, model: Model, policy: Policy
    ) -> None:
        self.questions, self.encodings, self.model = questions, encodings, model
        self._oldest = self._oldest_allowed(policy.max_age_gap_days)
        self._category = questions.categories * policy.within_category
        self._text_keys = keys_of(questions.digests) ^ self._category
        self._exact_duplicates, self._earlier_copies = self._find_exact_duplicates()
        # Only a text's first copy is indexed, unless the age gap can rule that one out.
        has_gap = policy.max_age_gap_days is not None
        self._is_indexed = (self._exact_duplicates == NO_ROW) | has_gap
        self._partitions: dict[int, Partition] = {}

    @classmethod
    def of(
        cls, entries: Iterable[Entry], records: np.ndarray, model: Model, policy: Policy
    ) -> Self:
        """A corpus wholly in memory. The entries must be sorted by age."""
        return cls(QuestionIndex.of(entries), EmbeddingCache.of(records), model, policy)

    def rows_of(self, links: list[Link]) -> np.ndarray:
        return link_rows(links, self.questions.row_of(chain.from_iterable(links)))

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        return self.model.vectors(self.encodings[rows])

    def build_indexes(self, rows: np.ndarray, count: int, factory: IndexFactory) -> None:
        """Index the partitions of these rows, for each of which `count` candidates are wanted."""
        for category, is_member in self._by_category(rows):
            if category not in self._partitions:
                members = np.flatnonzero((self._category == category) & self._is_indexed)
                vectors = LazyVectors(self.encodings, self.model, members)
                keys = self._text_keys[members] + self._earlier_copies[members]
                candidates = count * is_member.sum()
                self._partitions[category] = factory.build(category, vectors, keys, candidates)

    def retrieve(self, rows: np.ndarray, count: int) -> Candidates:
        """The `count` nearest older questions of each row that is not an exact duplicate."""
        return self.with_records(self.search(rows, count))

    def search(self, rows: np.ndarray, count: int) -> Candidates:
        """As `retrieve`, without the records."""
        exact_duplicates = self._exact_duplicates[rows]
        searched = np.flatnonzero(exact_duplicates == NO_ROW)
        similarities = np.full((len(rows), count), -np.inf, np.float32)
        older = np.zeros(similarities.shape, np.int64)
        for category, is_member in self._by_category(rows[searched]):
            partition, lines = self._partitions[category], searched[is_member]
            queries = partition.rows.searchsorted(rows[lines])
            oldest = partition.rows.searchsorted(self._oldest[rows[lines]])
            similarities[lines], nearest = partition.nearest_older(queries, oldest, count)
            older[lines] = partition.rows[nearest]
        no_records = np.empty(0, self.model.record_dtype)
        return Candidates(rows, older, similarities, exact_duplicates, rows[:0], no_records)

    def with_records(self, candidates: Candidates) -> Candidates:
        needed = np.union1d(candidates.rows, candidates.older[candidates.exists])
        return replace(candidates, record_rows=needed, records=self.encodings[needed])

    def near_arrivals(
        self, arrivals: np.ndarray, is_matched: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The matched rows near a new or edited older question, and their similarities to it.

        The similarity is infinite where the two have the same text.
        """
        # An arrival only affects newer rows, and on most nights there are none.
        newest = np.flatnonzero(is_matched).max(initial=0)
        arrivals = arrivals[(arrivals < newest) & self._is_indexed[arrivals]]
        similarities = np.full(len(is_matched), -np.inf, np.float32)
        for category, is_member in self._by_category(arrivals):
            partition = self._partitions[category]
            positions = partition.rows.searchsorted(arrivals[is_member])
            similarities[partition.rows] = similarity_to_arrivals(
                partition.vectors, partition.index, positions
            )
        similarities[is_among(self._text_keys, self._text_keys[arrivals])] = np.inf
        rows = np.flatnonzero(is_matched & (similarities > -np.inf))
        return rows, similarities[rows]

    def _by_category(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        categories = self._category[rows]
        for category in np.unique(categories):
            yield int(category), categories == category

    def _oldest_allowed(self, max_gap_days: float | None) -> np.ndarray:
        if max_gap_days is None:
            return np.zeros(len(self.questions), np.int64)
        times = self.questions.dates.view(np.int64).clip(min=NO_DATE // 2)  # room to subtract
        return np.asarray(times.searchsorted(times - round(max_gap_days * 86_400e6)))

    def _find_exact_duplicates(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the oldest allowed row with the same text, and how many are older."""
        size, keys = len(self.questions), np.sort(self._text_keys)
        repeated = np.flatnonzero(is_among(self._text_keys, keys[1:][keys[1:] == keys[:-1]]))
        order = repeated[self._text_keys[repeated].argsort(kind="stable")]
        texts = self._text_keys[order]
        first = texts.searchsorted(texts)
        oldest = order[(first * size + order).searchsorted(first * size + self._oldest[order])]
        originals, earlier = np.full(size, NO_ROW), np.zeros(size, np.uint64)
        originals[order] = np.where(oldest < order, oldest, NO_ROW)
        earlier[order] = np.arange(len(order)) - first
        return originals, earlier


def link_rows(links: Iterable[Link], row_of: Mapping[str, int]) -> np.ndarray:
    """The newer row and the older, for each link whose questions are both here."""
    ends = [(row_of[one], row_of[other]) for one, other in links if row_of.keys() >= {one, other}]
    return -np.sort(-np.array(ends, np.int64).reshape(-1, 2))
