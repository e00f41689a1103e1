"""The forum in memory, oldest question first: who may be matched with whom."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Self

import numpy as np

from dedup.config import Policy
from dedup.matching.pools import Planner, Pool, ShelvedVectors
from dedup.matching.shelf import Shelf
from dedup.models import Model
from dedup.records import Entry, Link
from dedup.roster import NO_DATE, Roster, is_among, keys_of
from dedup.search.older import nearest_older, nearness_of_arrivals

NO_TWIN = -1
SLACK = 2e-3  # for rounding, between a stored cosine and the same one computed again


def link_rows(links: Iterable[Link], row_of: Mapping[str, int]) -> np.ndarray:
    """The newer row and the older, for each link whose questions are both here."""
    ends = [(row_of[one], row_of[other]) for one, other in links if row_of.keys() >= {one, other}]
    return -np.sort(-np.array(ends, np.int64).reshape(-1, 2))


class Catalogue:
    def __init__(self, roster: Roster, encodings: Shelf, model: Model, policy: Policy) -> None:
        self.roster, self.encodings, self.model = roster, encodings, model
        self._oldest = self._oldest_allowed(policy.max_age_gap_days)
        self._category = roster.categories * policy.within_category
        self._texts = keys_of(roster.digests) ^ self._category
        self.twins, self._earlier_copies = self._find_twins()
        # A copy is searched through its twin, unless the age gap can put that out of reach.
        self._searched = (self.twins == NO_TWIN) | (policy.max_age_gap_days is not None)
        self._pools: dict[int, Pool] = {}

    @classmethod
    def of(
        cls, entries: Iterable[Entry], records: np.ndarray, model: Model, policy: Policy
    ) -> Self:
        """For entries that are in order of age already."""
        return cls(Roster.of(entries), Shelf.of(records), model, policy)

    def rows_of(self, links: list[Link]) -> np.ndarray:
        return link_rows(links, self.roster.row_of(chain.from_iterable(links)))

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        return self.model.vectors(self.encodings[rows])

    def prepare(self, rows: np.ndarray, count: int, planner: Planner) -> None:
        """For finding each of these rows so many candidates."""
        for category, mine in self._by_category(rows):
            if category not in self._pools:
                members = np.flatnonzero((self._category == category) & self._searched)
                shelved = ShelvedVectors(self.encodings, self.model, members)
                keys = self._texts[members] + self._earlier_copies[members]
                self._pools[category] = planner.pool(category, shelved, keys, count * mine.sum())

    def candidates(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The nearness and rows of the nearest older questions, for rows that have no twin."""
        cosines = np.empty((len(rows), count), np.float32)
        found = np.empty((len(rows), count), np.int64)
        for category, mine in self._by_category(rows):
            pool = self._pools[category]
            places = pool.rows.searchsorted(rows[mine])
            oldest = pool.rows.searchsorted(self._oldest[rows[mine]])
            cosines[mine], nearest = nearest_older(pool.vectors, pool.index, places, oldest, count)
            found[mine] = pool.rows[nearest]
        return cosines, found

    def displaced_by(
        self,
        arrivals: np.ndarray,
        is_settled: np.ndarray,
        reaches_of: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """The settled rows that would now choose an edited or newly shown older question."""
        # Only what is newer than an arrival can be displaced: on most nights, nothing.
        newest = np.flatnonzero(is_settled).max(initial=0)
        arrivals = arrivals[(arrivals < newest) & self._searched[arrivals]]
        is_displaced = is_among(self._texts, self._texts[arrivals])
        for category, mine in self._by_category(arrivals):
            pool = self._pools[category]
            places = pool.rows.searchsorted(arrivals[mine])
            nearness = nearness_of_arrivals(pool.vectors, pool.index, places)
            near = np.isfinite(nearness) & is_settled[pool.rows]
            is_displaced[pool.rows[near]] |= nearness[near] >= reaches_of(pool.rows[near]) - SLACK
        return np.flatnonzero(is_displaced & is_settled)

    def _by_category(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        categories = self._category[rows]
        for category in np.unique(categories):
            yield int(category), categories == category

    def _oldest_allowed(self, max_gap_days: float | None) -> np.ndarray:
        if max_gap_days is None:
            return np.zeros(len(self.roster), np.int64)
        moments = self.roster.moments.clip(min=NO_DATE // 2)  # which leaves room to subtract
        return np.asarray(moments.searchsorted(moments - round(max_gap_days * 86_400e6)))

    def _find_twins(self) -> tuple[np.ndarray, np.ndarray]:
        """For each question, the oldest allowed one with its very text, and how many are older."""
        size, order = len(self.roster), self._texts.argsort(kind="stable")
        texts = self._texts[order]
        first = texts.searchsorted(texts)
        oldest = order[(first * size + order).searchsorted(first * size + self._oldest[order])]
        twins, earlier = np.empty(size, np.int64), np.empty(size, np.uint64)
        twins[order] = np.where(oldest < order, oldest, NO_TWIN)
        earlier[order] = np.arange(size) - first
        return twins, earlier
