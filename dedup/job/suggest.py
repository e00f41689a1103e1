"""Bring each question's suggestions up to date, on a forum that has replies."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from itertools import repeat
from zlib import crc32

import numpy as np

from dedup.executors import map_serially
from dedup.io.batches import progress, sliced
from dedup.job.context import Job
from dedup.job.displace import ROUNDING_SLACK
from dedup.records import Entry, Verdict
from dedup.retrieval.question_index import QuestionIndex
from dedup.scoring.matcher import Reranking
from dedup.scoring.stored import StoredForum
from dedup.scoring.suggester import BATCH_SIZE, SEARCHES, Suggester
from dedup.scoring.suggestion_weights import Fit, refit, refit_sizes, scores, shipped_weights
from dedup.store import metadata, replies, schema, suggestions

DECIMALS = 6  # enough to keep the order of those that one strong suggestion leaves little
MAX_EXAMPLES = 4000  # the newest labelled questions, to which the weights are fitted


def suggest(job: Job, forum: StoredForum, reranking: Reranking | None) -> None:
    store, index = job.store, forum.index
    with store.writing() as db:
        if not replies.exist(db):
            return
        metadata.save(db, suggests_by_replies=True)
        changes, is_searched = suggestions.changes(db), index.has(suggestions.searched_ids(db))
    suggester = forum.suggester(reranking)
    affected = _affected_rows(job, suggester, changes, is_searched)
    with store.writing() as db:
        suggestions.mark_stale(db, index.ids_of(affected))
        db.execute(schema.changed_topics.delete())
    fits = _fit_weights(job, suggester)
    with store.reading() as db:
        owed = np.flatnonzero(~index.has(suggestions.searched_ids(db)))

    suggester.build_indexes(owed)
    # As in matching, workers help only if they need neither the store nor a transformer.
    is_portable = forum.corpus.records.is_complete and not reranking
    map_batches = job.executor.map_tensors if is_portable else map_serially
    work = partial(_suggest_batch, suggester, fits, _first_rows(index, fits))
    with progress("Suggesting", total=len(owed)) as bar:
        for batch, (searches, found) in map_batches(work, sliced(owed, BATCH_SIZE)):
            with store.writing() as db:
                suggestions.save(db, searches, found)
            bar.update(len(batch))
    job.summary.suggested += len(owed)
    job.watch.lap("suggest")


def _suggest_batch(
    suggester: Suggester, fits: list[Fit], first_rows: np.ndarray, rows: np.ndarray
) -> tuple[dict[str, bytes], list[tuple[str, str, float]]]:
    """What each question's search found, and its best suggestions."""
    index, searches = suggester.corpus.questions, {}
    found: list[tuple[str, str, float]] = []
    weights = [shipped_weights(), *(fit.weights or shipped_weights() for fit in fits)]
    for question, shortlist in zip(index.ids_of(rows), suggester.shortlists(rows), strict=True):
        in_force = weights[first_rows.searchsorted(shortlist.row, "right")]
        values = scores(in_force, shortlist.features)
        best = np.argsort(-values, kind="stable")[: suggestions.KEPT]
        topics, rounded = index.ids_of(shortlist.topics[best]), values[best].round(DECIMALS)
        found += zip(repeat(question), topics, rounded.tolist())
        keys = _keys(index.ids[shortlist.topics].tolist())
        searches[question] = shortlist.reach.astype("<f4").tobytes() + keys.tobytes()
    return searches, found


def _keys(ids: list[bytes]) -> np.ndarray:
    """Short hashes of topics' ids. When two collide, a question is merely redone in vain."""
    return np.fromiter(map(crc32, ids), "<u4")


def _affected_rows(
    job: Job,
    suggester: Suggester,
    changes: Mapping[str, datetime | None],
    is_searched: np.ndarray,
) -> np.ndarray:
    """The searched rows for which a changed topic was a candidate, or would be one now."""
    index, threads = suggester.corpus.questions, suggester.threads
    topics, rows = threads.rows_of(changes), np.flatnonzero(is_searched)
    first_rows = threads.first_rows(topics, changes.values())
    # Most changes are new replies, which no question that was searched may see.
    if not (is_seen := first_rows <= rows.max(initial=-1)).any():
        return rows[:0]
    rows = rows[rows >= first_rows.min()]
    is_changed = np.isin(np.arange(len(index)), topics[is_seen])
    changed_keys = set(_keys(list(map(str.encode, changes)))[is_seen].tolist())
    affected = []
    for batch, similarities in suggester.similarities_to(is_changed, rows):
        with job.store.reading() as db:
            searches = suggestions.load_searches(db, ids := index.ids_of(batch))
        for row, question, best in zip(batch, ids, similarities, strict=True):
            reach = np.frombuffer(searches[question], "<f4", SEARCHES)
            candidates = np.frombuffer(searches[question], "<u4", offset=reach.nbytes).tolist()
            if (best > reach - ROUNDING_SLACK).any() or not changed_keys.isdisjoint(candidates):
                affected.append(row)
    return np.array(affected, np.int64)


def _fit_weights(job: Job, suggester: Suggester) -> list[Fit]:
    """Refit the weights at each point in the forum's history where its labels had grown enough.

    A fit reads only the labels that existed at its point, and scores only the questions after it.
    So a backfill's scores are those that nightly runs would have given. Earlier fits stay.
    """
    index = suggester.corpus.questions
    fits = [Fit(**saved) for saved in job.store.load_metadata().suggestion_fits or []]
    labels = _labels(job, suggester)
    _, firsts = np.unique(labels[:, 1], return_index=True)
    first_rows = np.sort(labels[firsts, 0])  # from which each labelled question is known as one
    first_rows = first_rows[first_rows < len(index)]
    sizes = [size for size in refit_sizes(len(first_rows)) if not fits or size > fits[-1].labels]
    if not sizes:
        return fits

    earliest = first_rows[max(sizes[0] - MAX_EXAMPLES, 0)]
    rows = np.unique(labels[(labels[:, 0] >= earliest) & (labels[:, 0] < len(index)), 1])
    shortlists = list(suggester.all_shortlists(rows))
    added = []
    for size in sizes:
        start = first_rows[size - 1]
        known = set(map(tuple, labels[labels[:, 0] <= start, 1:].tolist()))
        labelled = {row for row, _ in known}
        examples = [one.labelled(known) for one in shortlists if one.row in labelled]
        first = index.ids[start].decode(), index.dates[start].item()
        added.append(
            Fit(labels=size, first_question=first, weights=refit(examples[-MAX_EXAMPLES:]))
        )
    with job.store.writing() as db:
        suggestions.mark_stale(db, index.ids_of(np.arange(first_rows[sizes[0] - 1], len(index))))
        metadata.save(db, suggestion_fits=[fit.model_dump(mode="json") for fit in fits + added])
    return fits + added


def _labels(job: Job, suggester: Suggester) -> np.ndarray:
    """The first row that may know of each label, its question's row and its topic's, in that order.

    Besides pointers, labels are the forum's own closures and the pairs that were judged related.
    """
    threads, log = suggester.threads, job.verdicts
    closures = [link for link in log.closed() if log[link].verdict == Verdict.YES]
    judged = suggester.corpus.rows_of([*closures, *log.related()])
    pointers = np.c_[threads.pointers.first_rows, threads.pointed, threads.pointers.topics]
    return np.unique(np.r_[pointers, np.c_[judged[:, 0] + 1, judged]], axis=0)


def _first_rows(index: QuestionIndex, fits: list[Fit]) -> np.ndarray:
    """The row from which each fit holds, even if its first question has since been removed."""
    firsts = QuestionIndex.of(Entry(*fit.first_question, "", "") for fit in fits)
    return index.older_counts(firsts)
