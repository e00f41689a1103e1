"""Find the matched questions whose scores a change to older ones affects, and mark them stale.

A pair's score depends on all of its question's candidates. So a question is matched again if a
changed one is, or was, as similar to it as its last candidate. That similarity is its reach.
"""

from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np
import sqlalchemy as sa

from dedup.clustering.duplicates import connected_components
from dedup.io.keys import is_among, keys_of, packed, unpacked
from dedup.job.context import Job
from dedup.records import Link
from dedup.retrieval.retriever import Retriever
from dedup.scoring.matcher import Matcher
from dedup.scoring.stored import StoredForum
from dedup.store import dependencies, encodings, metadata, questions, schema
from dedup.store.schema import State

ROUNDING_SLACK = 2e-3  # between a stored similarity and the same one computed again
MAX_CHANGED_SHARE = 0.25  # of the forum; after more changes, it is quicker to match all again

ReachLoader = Callable[[sa.Connection, Iterable[str]], dict[str, float]]


class Displacement:
    """The changes since the last run's scores, and the rows that wait to be matched."""

    def __init__(self, job: Job, forum: StoredForum) -> None:
        self._store, self._forum, index = job.store, forum, forum.index
        log = job.verdicts
        with job.store.reading() as db:
            self.is_waiting = index.has(questions.ids(db, *questions.WAITING))
            self.has_arrived = index.has(questions.ids(db, State.ARRIVED))
            self._scored_links = dependencies.load_links(db)
            reads_history = metadata.load(db).inputs["history"]
        self._links = {link for link, yes in log.in_force().items() if yes and reads_history}
        self._departed = forum.departures.take(forum.departures.digests != b"")
        self._changed = np.flatnonzero(self.has_arrived | index.has(self._with_new_history()))
        self.mark_stale(np.arange(self._first_shifted(), len(index)))

    @property
    def waiting(self) -> np.ndarray:
        return np.flatnonzero(self.is_waiting)

    def mark_stale(self, rows: np.ndarray) -> None:
        if len(rows := rows[~self.is_waiting[rows]]):
            with self._store.writing() as db:
                questions.mark_stale(db, self._forum.index.ids_of(rows))
            self.is_waiting[rows] = True

    def by_tower(self) -> None:
        corpus = self._forum.corpus
        self._forum.build_indexes(self.waiting)
        self._displace(corpus.tower, self._changed, schema.encodings, questions.reach)
        # Only a text's first copy is searched, and the others are paired with it.
        departed = keys_of(self._departed.digests) ^ corpus.categories_of(self._departed)
        texts = np.r_[corpus.text_keys[self._changed], departed]
        oldest = self._oldest_change()
        self.mark_stale(oldest + np.flatnonzero(is_among(corpus.text_keys[oldest:], texts)))

    def by_reranker(self, matcher: Matcher) -> None:
        if not (reranking := matcher.reranking):
            return
        matcher.build_indexes(self.waiting)
        changed, table = self._changed[reranking.is_read[self._changed]], schema.reranker_embeddings
        self._displace(reranking.retriever, changed, table, dependencies.reranker_reach)

    def settle(self) -> None:
        """Forget the changes, now that every question which they affect is stale."""
        forum = self._forum
        with self._store.writing() as db:
            questions.advance(db, [State.ARRIVED], State.STALE)
            dependencies.settle_departures(db, forum.departures.ids_of(forum.has_returned))
            if self._links != self._scored_links:
                dependencies.save_links(db, self._links)

    def _with_new_history(self) -> set[str]:
        """The members of each group of confirmed duplicates in which a link or post changed."""
        links: set[Link] = self._links | self._scored_links
        if not links:
            return set()
        changed = {
            *chain(*(self._links ^ self._scored_links)),
            *unpacked(self._forum.index.ids[self.has_arrived]),
            *unpacked(self._departed.ids),
        }
        group_of = connected_components(links)
        groups = {group_of[question] for question in changed & group_of.keys()}
        return {question for question, group in group_of.items() if group in groups}

    def _first_shifted(self) -> int:
        """The row from which all are matched again, as a question has come in between older ones.

        The classifier reads how many posts apart two questions are. A removed question keeps its
        place, so that neither its removal nor its return shifts the others.
        """
        index, departures = self._forum.index, self._forum.departures
        returned = departures.take(self._forum.has_returned)
        row_of = index.row_of(unpacked(returned.ids))
        rows = np.array([row_of[key] for key in unpacked(returned.ids)], np.int64)
        is_moved = index.times[rows] != returned.times
        is_inserted = self.has_arrived.copy()
        is_inserted[rows[~is_moved]] = False
        shifts = np.r_[np.flatnonzero(is_inserted), index.older_counts(returned.take(is_moved))]
        are_many = len(self._changed) + len(self._departed) > MAX_CHANGED_SHARE * len(index)
        return int(shifts.min(initial=self._oldest_change() if are_many else len(index)))

    def _oldest_change(self) -> int:
        index = self._forum.index
        oldest_departed = index.older_counts(self._departed.take(slice(1)))
        return int(np.r_[self._changed, oldest_departed].min(initial=len(index)))

    def _displace(
        self, retriever: Retriever, changed: np.ndarray, table: sa.Table, load_reach: ReachLoader
    ) -> None:
        """Compare the matched rows with the changed ones, and with the departed ones' old texts."""
        index, corpus = self._forum.index, self._forum.corpus
        # A change only affects newer rows, and on most nights there are none.
        newest = np.flatnonzero(~self.is_waiting).max(initial=-1)
        if newest < self._oldest_change():
            return
        changed, dtype = changed[changed < newest], retriever.records.dtype
        with self._store.reading() as db:
            stored = packed(encodings.existing(db, unpacked(self._departed.digests), table))
            departed = self._departed.take(is_among(self._departed.digests, stored))
            old_records = encodings.load(db, dtype, departed.digests, table)
        similarities = np.maximum(
            retriever.similarity_to(
                retriever.records[changed], corpus.categories[changed], changed + 1
            ),
            retriever.similarity_to(
                old_records, corpus.categories_of(departed), index.older_counts(departed)
            ),
        )
        near = np.flatnonzero(~self.is_waiting & (similarities > -np.inf))
        with self._store.reading() as db:
            reach = load_reach(db, ids := index.ids_of(near))
        least = np.array([reach.get(key, np.inf) for key in ids]) - ROUNDING_SLACK
        self.mark_stale(near[similarities[near] >= least])
