"""Match each waiting question with older ones, and save the pairs until the run publishes."""

from collections.abc import Iterator
from functools import partial
from math import isnan
from typing import NamedTuple

import numpy as np

from dedup.executors import map_serially
from dedup.io.batches import progress, sliced
from dedup.job.context import Job
from dedup.records import IDENTICAL
from dedup.scoring.features import STORED_DTYPE
from dedup.scoring.matcher import DECIMALS, Matcher
from dedup.store import dependencies, features, results
from dedup.store.features import PairFeatures


class _Batch(NamedTuple):
    newer: np.ndarray  # these four, for each pair to store
    older: np.ndarray
    scores: np.ndarray
    features: np.ndarray
    reach: np.ndarray  # these two, for each question
    reranker_reach: np.ndarray
    pairs_scored: int


def match(job: Job, matcher: Matcher, rows: np.ndarray) -> None:
    index = matcher.corpus.questions
    # Only this thread may load records, so workers help only once all are in memory. A transformer
    # cannot be sent to them.
    is_portable = matcher.corpus.records.is_complete and not matcher.reranking
    map_batches = job.executor.map_tensors if is_portable else map_serially
    batches = sliced(rows, job.config.match.batch_size)
    with progress("Matching", total=len(rows)) as bar:
        for batch, found in map_batches(partial(_match_batch, matcher), batches):
            ids, ends = index.ids_of(batch), (index.ids_of(found.newer), index.ids_of(found.older))
            pairs = zip(*ends, found.scores.tolist(), strict=True)
            with job.store.writing() as db:
                results.save_pending(db, _by_id(ids, found.reach), pairs)
                if matcher.reranking:
                    dependencies.save_reranked(db, ids, _by_id(ids, found.reranker_reach))
                if job.config.learn.auto:
                    features.replace(db, ids, _features_to_store(ends, found))
            job.summary.pairs_scored += found.pairs_scored
            bar.update(len(batch))


def _match_batch(matcher: Matcher, rows: np.ndarray) -> _Batch:
    found = matcher.match(rows)
    kept = found.is_stored
    pairs = rows[kept.nonzero()[0]], found.older[kept], found.scores[kept].round(DECIMALS)
    reach = found.reach, found.reranker_reach
    return _Batch(*pairs, found.features[kept], *reach, int(found.is_scored.sum()))


def _by_id(ids: list[str], values: np.ndarray) -> dict[str, float]:
    """Without the values that are NaN."""
    return {key: value for key, value in zip(ids, values.tolist(), strict=True) if not isnan(value)}


def _features_to_store(ends: tuple[list[str], list[str]], found: _Batch) -> Iterator[PairFeatures]:
    rows = zip(*ends, found.scores, found.features.astype(STORED_DTYPE), strict=True)
    for question, original, score, values in rows:
        if score < IDENTICAL:
            yield PairFeatures(question, original, values.tobytes())
