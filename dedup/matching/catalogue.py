"""The forum in memory, oldest question first: who may be matched with whom."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np

from dedup.config import Policy
from dedup.models import Model
from dedup.records import Entry, Link
from dedup.search import InvertedIndex, displaced, nearest_older

NO_TWIN = -1
LARGE_POOL, MANY_QUERIES = 80_000, 10_000  # from which an index repays its building


def link_rows(links: Iterable[Link], row_of: Mapping[str, int]) -> np.ndarray:
    """The newer row and the older, for each link whose questions are both here."""
    ends = [(row_of[one], row_of[other]) for one, other in links if row_of.keys() >= {one, other}]
    return -np.sort(-np.array(ends, np.int64).reshape(-1, 2))


@dataclass
class _Pool:
    """The questions that may be candidates for each other."""

    rows: np.ndarray
    vectors: np.ndarray
    index: InvertedIndex | None = None


class Catalogue:
    def __init__(
        self, entries: Sequence[Entry], encodings: np.ndarray, model: Model, policy: Policy
    ) -> None:
        self.entries, self.encodings, self.model = entries, encodings, model
        self.row_of = {entry.id: row for row, entry in enumerate(entries)}
        self._oldest = self._oldest_allowed(policy.max_age_gap_days)
        self._category = self.categories if policy.within_category else np.zeros(len(entries), int)
        self.twins = self._find_twins()
        # A copy is searched through its twin, unless the age gap can put that out of reach.
        self._searched = (self.twins == NO_TWIN) | (policy.max_age_gap_days is not None)
        self._pools: dict[int, _Pool] = {}

    @cached_property
    def categories(self) -> np.ndarray:
        names = np.array([entry.category for entry in self.entries], dtype=object)
        return np.unique(names, return_inverse=True)[1]

    @cached_property
    def dates(self) -> np.ndarray:
        return np.array([entry.created_at for entry in self.entries], "datetime64[s]")

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        return self.model.vectors(self.encodings[rows])

    def index_for(self, rows: np.ndarray) -> None:
        """Make the search approximate where so many of these rows would make an exact one slow."""
        for category, mine in self._by_category(rows):
            if (
                mine.sum() >= MANY_QUERIES
                and len((pool := self._pool(category)).rows) >= LARGE_POOL
            ):
                pool.index = InvertedIndex(pool.vectors)

    def candidates(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The nearness and rows of the nearest older questions, for rows that have no twin."""
        cosines = np.empty((len(rows), count), np.float32)
        found = np.empty((len(rows), count), np.int64)
        for category, mine in self._by_category(rows):
            pool = self._pool(category)
            places = pool.rows.searchsorted(rows[mine])
            oldest = pool.rows.searchsorted(self._oldest[rows[mine]])
            cosines[mine], nearest = nearest_older(pool.vectors, places, oldest, count, pool.index)
            found[mine] = pool.rows[nearest]
        return cosines, found

    def displaced_by(self, arrived: np.ndarray) -> list[str]:
        """The matched questions that would now choose an edited or newly shown older one."""
        reach = np.array([np.inf if e.reach is None else e.reach for e in self.entries])
        # Only what is newer than an arrival can be displaced: on most nights, nothing.
        involved = np.flatnonzero((arrived | np.isfinite(reach)) & (arrived.cumsum() > 0))
        found: list[int] = []
        for _, mine in self._by_category(involved):
            rows = involved[mine]
            if not arrived[rows].all():
                arrivals = np.flatnonzero(arrived[rows])
                found.extend(rows[displaced(self._search_vectors(rows), arrivals, reach[rows])])
        return [self.entries[row].id for row in found]

    def _pool(self, category: int) -> _Pool:
        if category not in self._pools:
            members = np.flatnonzero((self._category == category) & self._searched)
            self._pools[category] = _Pool(members, self._search_vectors(members))
        return self._pools[category]

    def _search_vectors(self, rows: np.ndarray) -> np.ndarray:
        return self.model.search_vectors(self.encodings[rows])

    def _by_category(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        for category in np.unique(self._category[rows]):
            yield category, self._category[rows] == category

    def _oldest_allowed(self, max_gap_days: float | None) -> np.ndarray:
        if max_gap_days is None:
            return np.zeros(len(self.entries), np.int64)
        dates = np.array([e.created_at or datetime.min for e in self.entries], "datetime64[s]")
        gap = np.timedelta64(round(max_gap_days * 86_400), "s")
        return np.asarray(dates.searchsorted(dates - gap))

    def _find_twins(self) -> np.ndarray:
        """For each question, the oldest allowed one with the very same text."""
        twins = np.full(len(self.entries), NO_TWIN)
        holders: dict[tuple[int, str], list[int]] = defaultdict(list)
        for row, entry in enumerate(self.entries):
            same = holders[self._category[row], entry.text_digest]
            if same and same[-1] >= self._oldest[row]:
                twins[row] = same[bisect_left(same, self._oldest[row])]
            same.append(row)
        return twins
