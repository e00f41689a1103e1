"""Have the reranker's transformer read questions, newest first, for as long as the budget allows.

A question is reranked once it and the tower's candidates for it have been read. Until then it keeps
the small model's scores.
"""

import time
from collections.abc import Iterator
from math import ceil, inf

import numpy as np

from dedup.io.batches import progress, sliced
from dedup.io.keys import is_among, keys_of, unpacked
from dedup.job.context import Job
from dedup.job.displace import Displacement
from dedup.job.encode import read_texts
from dedup.models.device import device_batch_size
from dedup.models.transformer import Reranker
from dedup.records import RerankProgress
from dedup.scoring.matcher import Reranking
from dedup.scoring.stored import StoredForum
from dedup.store import dependencies, encodings, schema

TEXTS_PER_COMMIT = 64  # a few seconds' work, by which a run may overstep its budget
QUESTIONS_PER_SEARCH = 1024


class Reader:
    def __init__(
        self, job: Job, forum: StoredForum, reranker: Reranker, changes: Displacement
    ) -> None:
        self._job, self._forum, self._reranker, self._changes = job, forum, reranker, changes
        self._keys = keys_of(forum.index.digests)
        self._is_wanted, self._is_read = forum.is_wanted(), forum.is_read()
        self._is_reranked = self._load_reranked()
        # A run that has learned new weights comes here twice, and has one budget.
        self._done = job.summary.reranking = job.summary.reranking or RerankProgress()

    def read(self) -> Reranking:
        """Read what the budget allows, and mark stale the questions that can now be reranked."""
        forum, watch = self._forum, self._job.watch
        owed = np.flatnonzero(self._is_wanted & (self._changes.is_waiting | ~self._is_reranked))
        forum.build_indexes(owed)
        watch.lap("match")
        with progress("Reranking", total=self._count_unread()) as bar:
            for rows in sliced(owed[::-1], QUESTIONS_PER_SEARCH):
                needed = rows[:, None]
                if not self._is_read.all():
                    older = forum.corpus.search(rows[::-1], forum.count).older_or_own[::-1]
                    needed = np.hstack([needed, older])
                for batch in self._unread(needed.ravel()):
                    self._read_batch(batch)
                    bar.update(len(batch))
                is_ready = self._is_read[needed].all(axis=1)
                self._changes.mark_stale(rows[is_ready])
                if not is_ready.all():
                    break
        watch.lap("rerank")
        return forum.reranking(self._reranker)

    def count_left(self) -> int:
        """After matching, note in the summary how many questions still wait, and return that."""
        done = self._done
        done.left = int((self._is_wanted & ~self._load_reranked()).sum())
        if done.left:
            done.runs_left = max(ceil(self._count_unread() / done.read), 1) if done.read else None
        return done.left

    def _count_unread(self) -> int:
        return len(np.unique(self._keys[self._is_wanted & ~self._is_read]))

    def _load_reranked(self) -> np.ndarray:
        with self._job.store.reading() as db:
            return self._forum.index.has(dependencies.reranked_ids(db))

    def _unread(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Batches of the unread texts' first rows, in this order, until the budget is spent."""
        budget = self._job.config.match.budget
        rows = rows[~self._is_read[rows]]
        rows = rows[np.sort(np.unique(self._keys[rows], return_index=True)[1])]
        size = device_batch_size(TEXTS_PER_COMMIT, self._forum.corpus.model.device)
        for batch in sliced(rows, size):
            if self._done.seconds >= (inf if budget is None else budget):
                return
            yield batch

    def _read_batch(self, rows: np.ndarray) -> None:
        store, index, started = self._job.store, self._forum.index, time.perf_counter()
        embeddings = self._reranker.encode(read_texts(store, index, rows), self._forum.stats)
        is_new = is_among(self._keys, self._keys[rows])
        # The reranked questions could not find these older ones before. A question that has just
        # arrived affects only those near it, which displace.py finds.
        caught_up = np.flatnonzero(is_new & self._is_wanted & ~self._changes.has_arrived)
        oldest = caught_up.min(initial=len(index))
        self._changes.mark_stale(oldest + np.flatnonzero(self._is_reranked[oldest:]))
        with store.writing() as db:
            digests = unpacked(index.digests[rows])
            encodings.save(db, digests, embeddings, schema.reranker_embeddings)
        self._is_read |= is_new
        self._done.read += len(rows)
        self._done.seconds = round(self._done.seconds + time.perf_counter() - started, 4)
