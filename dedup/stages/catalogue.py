"""The forum in memory, oldest question first: who may be matched with whom."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import sqlalchemy as sa

from dedup.config import Policy
from dedup.errors import DedupError
from dedup.models import Model
from dedup.search import displaced, nearest_older
from dedup.store import encodings, questions
from dedup.store.tables import State

NO_TWIN = -1


def load_encodings(db: sa.Connection, model: Model, digests: list[str]) -> np.ndarray:
    """One record for each digest, in their order."""
    rows = defaultdict(list)
    for row, digest in enumerate(digests):
        rows[digest].append(row)
    records = np.zeros(len(digests), model.record)
    for digest, data in encodings.load(db):
        if len(data) == model.record.itemsize and digest in rows:
            records[rows.pop(digest)] = np.frombuffer(data, model.record)
    if rows:
        raise DedupError("Encodings in the store are missing or damaged. Do `dedup run --full`.")
    return records


@dataclass
class _Pool:
    """The questions that may be candidates for each other."""

    rows: np.ndarray
    vectors: np.ndarray


class Catalogue:
    def __init__(self, db: sa.Connection, model: Model, policy: Policy) -> None:
        self.entries = [entry for entry in questions.entries(db) if entry.text_digest]
        self.encodings = load_encodings(db, model, [entry.text_digest for entry in self.entries])
        self._model = model
        self._oldest = self._oldest_allowed(policy.max_age_gap_days)
        categories = [entry.category if policy.within_category else "" for entry in self.entries]
        self._category = np.unique(np.array(categories, dtype=object), return_inverse=True)[1]
        self.twins = self._find_twins()
        # A copy is searched through its twin, unless the age gap can put that out of reach.
        self._searched = (self.twins == NO_TWIN) | (policy.max_age_gap_days is not None)
        self._pools: dict[int, _Pool] = {}

    def candidates(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The cosines and rows of the nearest older questions, for rows that have no twin."""
        cosines = np.empty((len(rows), count), np.float32)
        found = np.empty((len(rows), count), np.int64)
        for category, mine in self._by_category(rows):
            if category not in self._pools:
                members = np.flatnonzero((self._category == category) & self._searched)
                self._pools[category] = _Pool(members, self._vectors(members))
            pool = self._pools[category]
            places = pool.rows.searchsorted(rows[mine])
            oldest = pool.rows.searchsorted(self._oldest[rows[mine]])
            cosines[mine], nearest = nearest_older(pool.vectors, places, oldest, count)
            found[mine] = pool.rows[nearest]
        return cosines, found

    def displaced_by_arrivals(self) -> list[str]:
        """The matched questions that would now choose an edited or newly shown older one."""
        arrived = np.array([entry.state == State.ARRIVED for entry in self.entries], bool)
        reach = np.array([np.inf if e.reach is None else e.reach for e in self.entries])
        # Only what is newer than an arrival can be displaced: on most nights, nothing.
        involved = np.flatnonzero((arrived | np.isfinite(reach)) & (arrived.cumsum() > 0))
        found: list[int] = []
        for _, mine in self._by_category(involved):
            rows = involved[mine]
            if not arrived[rows].all():
                arrivals = np.flatnonzero(arrived[rows])
                found.extend(rows[displaced(self._vectors(rows), arrivals, reach[rows])])
        return [self.entries[row].id for row in found]

    def _vectors(self, rows: np.ndarray) -> np.ndarray:
        return self._model.vectors(self.encodings[rows])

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
