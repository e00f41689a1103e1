"""The forum as retrieval sees it: its encoded questions, and which may be whose candidates."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Self

import numpy as np

from dedup.config import Policy
from dedup.io.keys import is_among, keys_of
from dedup.models.base import Model
from dedup.records import Entry, Link
from dedup.retrieval.candidates import NO_ROW, Candidates
from dedup.retrieval.question_index import NO_DATE, QuestionIndex
from dedup.retrieval.retriever import Eligibility, IndexFactory, Retriever
from dedup.retrieval.vectors import RecordCache


class Corpus:
    """A forum's encoded questions, oldest first, under a policy of which may be matched."""

    def __init__(
        self,
        questions: QuestionIndex,
        records: RecordCache,
        model: Model,
        policy: Policy,
        factory: IndexFactory | None = None,
        queries: int = 0,
        vacancies: np.ndarray | None = None,
    ) -> None:
        """The last `queries` rows come from outside the forum, and are nobody's candidates.

        Each of the ascending `vacancies` is a row before which a removed question keeps its place.
        """
        self.questions, self.records, self.model = questions, records, model
        self.size = len(questions) - queries
        self.places = np.arange(len(questions), dtype=np.int32).clip(max=self.size)
        if vacancies is not None and len(vacancies):
            self.places += vacancies.searchsorted(self.places, "right")
        self._is_by_category = policy.within_category
        self.categories = self.categories_of(questions)
        self.text_keys = keys_of(questions.digests) ^ self.categories
        oldest = self._oldest_allowed(policy.max_age_gap_days)
        self._exact_duplicates, earlier_copies = self._find_exact_duplicates(oldest)
        # Only a text's first copy is indexed, unless the age gap can rule that one out.
        is_candidate = (self._exact_duplicates == NO_ROW) | (policy.max_age_gap_days is not None)
        is_candidate[self.size :] = False
        keys = self.text_keys + earlier_copies
        self._eligibility = Eligibility(is_candidate, self.categories, oldest, keys)
        self.tower = self.retriever(
            records, model.search_vectors, factory or IndexFactory(model.device)
        )

    @classmethod
    def of(
        cls,
        entries: Iterable[Entry],
        records: np.ndarray,
        model: Model,
        policy: Policy,
        queries: int = 0,
    ) -> Self:
        """A corpus wholly in memory. The entries must be sorted by age."""
        index = QuestionIndex.of(entries)
        return cls(index, RecordCache.of(records), model, policy, queries=queries)

    def retriever(
        self,
        records: RecordCache,
        embed: Callable[[np.ndarray], np.ndarray],
        factory: IndexFactory,
        among: np.ndarray | bool = True,
    ) -> Retriever:
        """A search by other embeddings, among the rows that have one."""
        rules = replace(self._eligibility, is_candidate=self._eligibility.is_candidate & among)
        return Retriever(rules, records, embed, factory)

    def categories_of(self, questions: QuestionIndex) -> np.ndarray:
        """A question is only matched within its category. Unless the policy says so, all have 0."""
        return np.asarray(questions.categories * self._is_by_category)

    def rows_of(self, links: list[Link]) -> np.ndarray:
        return link_rows(links, self.questions.row_of(chain.from_iterable(links)))

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        return self.model.vectors(self.records[rows])

    def first_copies(self, rows: np.ndarray) -> np.ndarray:
        """For each row, the oldest allowed row with its text, which may be itself."""
        return np.where(self._exact_duplicates[rows] == NO_ROW, rows, self._exact_duplicates[rows])

    def may_match(self, rows: np.ndarray, older: np.ndarray) -> np.ndarray:
        """Whether the policy lets each row be matched with its older one."""
        is_allowed: np.ndarray = older >= self._eligibility.oldest[rows]
        if self._is_by_category:
            is_allowed &= self.categories[older] == self.categories[rows]
        return is_allowed

    def search(self, rows: np.ndarray, count: int, by: Retriever | None = None) -> Candidates:
        """The `count` nearest older questions of each row that is not an exact duplicate.

        They are nearest by the tower, unless another retriever is given.
        """
        exact_duplicates = self._exact_duplicates[rows]
        searched = exact_duplicates == NO_ROW
        similarities = np.full((len(rows), count), -np.inf, np.float32)
        older = np.zeros(similarities.shape, np.int64)
        similarities[searched], older[searched] = (by or self.tower).search(rows[searched], count)
        return Candidates(rows, older, similarities, exact_duplicates)

    def _oldest_allowed(self, max_gap_days: float | None) -> np.ndarray:
        if max_gap_days is None:
            return np.zeros(len(self.questions), np.int64)
        times = self.questions.times.clip(min=NO_DATE // 2)  # room to subtract
        return np.asarray(times.searchsorted(times - round(max_gap_days * 86_400e6)))

    def _find_exact_duplicates(self, oldest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the oldest allowed row with the same text, and how many are older."""
        size, keys = len(self.questions), np.sort(self.text_keys)
        repeated = np.flatnonzero(is_among(self.text_keys, keys[1:][keys[1:] == keys[:-1]]))
        order = repeated[self.text_keys[repeated].argsort(kind="stable")]
        texts = self.text_keys[order]
        first = texts.searchsorted(texts)
        copy = order[(first * size + order).searchsorted(first * size + oldest[order])]
        originals, earlier = np.full(size, NO_ROW), np.zeros(size, np.uint64)
        originals[order] = np.where(copy < order.clip(max=self.size), copy, NO_ROW)
        earlier[order] = np.arange(len(order)) - first
        return originals, earlier


def link_rows(links: Iterable[Link], row_of: Mapping[str, int]) -> np.ndarray:
    """The newer row and the older, for each link whose questions are both here."""
    ends = [(row_of[one], row_of[other]) for one, other in links if row_of.keys() >= {one, other}]
    return -np.sort(-np.array(ends, np.int64).reshape(-1, 2))
