"""Backtesting: run the job in memory, and compare each question's best match with the verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dedup.evaluation.labels import Labels
from dedup.executors import map_serially
from dedup.executors.encoding import balanced_batches, encode_batches
from dedup.executors.local import LocalExecutor
from dedup.io.batches import progress
from dedup.models.base import Model
from dedup.records import Text
from dedup.scoring import metrics
from dedup.scoring.matcher import NO_CANDIDATE, Matcher, Matches
from dedup.text.tfidf import CorpusStats

BATCH_SIZE = 2048
THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)


@dataclass(frozen=True)
class OperatingPoint:
    """The questions whose best match reaches one threshold."""

    threshold: float
    flagged: int
    confirmed: int
    rejected: int
    precision: float  # at cutoff this: a pair without a verdict counts as wrong
    judged_precision: float | None  # among the pairs with a verdict, if any was ever rejected
    recall: float | None  # of the closed duplicates; None if there are none
    f1: float | None


@dataclass(frozen=True)
class BacktestResult:
    questions: int
    duplicates: int  # the questions that are known to repeat an older one
    closed_duplicates: int  # those known from closures, and so not only because dedup found them
    found: int
    lost_in_retrieval: int  # no original was among the candidates
    lost_in_reranking: int  # one was, but another candidate scored higher
    lost_below_threshold: int
    average_precision: float | None
    at_threshold: OperatingPoint
    by_threshold: list[OperatingPoint]


def encode_all(model: Model, texts: Sequence[Text], stats: CorpusStats) -> np.ndarray:
    rows = progress("Encoding", balanced_batches(np.arange(len(texts)), BATCH_SIZE), unit="batches")
    batches = (texts[some[0] : some[-1] + 1] for some in rows)
    return np.concatenate([*encode_batches(LocalExecutor(), model, stats, batches, len(texts))])


def match_all(matcher: Matcher, rows: np.ndarray, *, in_threads: bool = True) -> Matches:
    matcher.build_indexes(rows)
    batches = progress(
        "Matching", np.array_split(rows, len(rows) // BATCH_SIZE + 1), unit="batches"
    )
    map_batches = LocalExecutor().map_tensors if in_threads else map_serially
    return Matches.concatenate([found for _, found in map_batches(matcher.match, batches)])


def queue_ranking(matches: Matches, labels: Labels) -> metrics.Ranking:
    """Rank the questions by the scores of their best matches."""
    rows = matches.rows
    is_right = (labels.is_positive(rows, matches.older) & matches.is_best).any(axis=1)
    return metrics.Ranking(matches.scores.max(axis=1), is_right, labels.groups[rows] != rows)


def measure(matches: Matches, labels: Labels, threshold: float) -> BacktestResult:
    """Moderators confirm only pairs that dedup found, so recall is measured on closures alone."""
    rows, older, is_best = matches.rows, matches.older, matches.is_best
    is_original = labels.is_positive(rows, older) & matches.exists
    best, right, is_duplicate = queue_ranking(matches, labels)
    wrong = (labels.is_negative(rows, older) & is_best).any(axis=1)
    duplicates, retrieved = int(is_duplicate.sum()), int(is_original.any(1).sum())
    is_closed = labels.closures.groups[rows] != rows
    closed, is_fair = int(is_closed.sum()), is_closed | ~is_duplicate
    fair = metrics.Ranking(best[is_fair], right[is_fair], is_closed[is_fair])

    def point(cutoff: float) -> OperatingPoint:
        kinds = True, right, wrong, right & is_closed
        flagged, yes, no, found = (int((kind & (best >= cutoff)).sum()) for kind in kinds)
        judged = yes / (yes + no) if yes + no and not labels.is_duplicate.all() else None
        precision, recall, f1 = yes / max(flagged, 1), None, None
        if closed:
            recall = found / closed
            f1 = 2 * precision * recall / (precision + recall) if found else 0.0
        return OperatingPoint(cutoff, flagged, yes, no, precision, judged, recall, f1)

    chosen, first = point(threshold), int(right.sum())
    return BacktestResult(
        questions=len(rows),
        duplicates=duplicates,
        closed_duplicates=closed,
        found=chosen.confirmed,
        lost_in_retrieval=duplicates - retrieved,
        lost_in_reranking=retrieved - first,
        lost_below_threshold=first - chosen.confirmed,
        average_precision=fair.average_precision() if closed else None,
        at_threshold=chosen,
        by_threshold=[point(cutoff) for cutoff in sorted({*THRESHOLDS, threshold})],
    )


def scores_of(matches: Matches, pairs: np.ndarray) -> np.ndarray:
    """The score of each newer row with its older one, or NO_CANDIDATE if it was not retrieved."""
    places = matches.rows.searchsorted(pairs[:, 0]).clip(max=len(matches.rows) - 1)
    is_it = (matches.rows[places, None] == pairs[:, :1]) & (matches.older[places] == pairs[:, 1:])
    return np.asarray(np.where(is_it, matches.scores[places], NO_CANDIDATE).max(axis=1))
