"""Run the job again in memory, and hold each question's best match against the verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dedup.engines import LocalEngine
from dedup.matching.matcher import NO_CANDIDATE, Matcher, Matches
from dedup.models import Model
from dedup.progress import progress
from dedup.records import Text
from dedup.text.lexicon import Lexicon
from dedup.training import metrics
from dedup.training.labels import Labels

BATCH = 2048
THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)


@dataclass(frozen=True)
class Point:
    """The questions whose best match reaches one threshold."""

    threshold: float
    flagged: int
    confirmed: int
    rejected: int
    precision: float  # at least this: a pair without a verdict counts as wrong
    judged_precision: float | None  # among the pairs with a verdict, if any was ever rejected
    recall: float
    f1: float


@dataclass(frozen=True)
class Outcome:
    questions: int
    duplicates: int  # the questions that are known to repeat an older one
    found: int
    lost_in_retrieval: int  # no original was among the candidates
    lost_in_reranking: int  # one was, but another candidate scored higher
    lost_below_threshold: int
    average_precision: float
    at_threshold: Point
    by_threshold: list[Point]


def encode_all(model: Model, texts: Sequence[Text], lexicon: Lexicon) -> np.ndarray:
    starts = progress("Encoding", range(0, len(texts), BATCH), unit="batches")
    batches = (texts[start : start + BATCH] for start in starts)
    work = partial(model.encode, lexicon=lexicon)
    return np.concatenate([records for _, records in LocalEngine().map_tensors(work, batches)])


def replay(matcher: Matcher, rows: np.ndarray) -> Matches:
    matcher.prepare(rows)
    batches = progress("Matching", np.array_split(rows, len(rows) // BATCH + 1), unit="batches")
    return Matches.joined([found for _, found in LocalEngine().map_tensors(matcher.match, batches)])


def measure(matches: Matches, labels: Labels, threshold: float) -> Outcome:
    rows, older, is_best = matches.rows, matches.older, matches.is_best
    is_original = labels.confirm(rows, older) & matches.exists
    best = matches.scores.max(axis=1)
    right, wrong = (
        (kind & is_best).any(axis=1) for kind in (is_original, labels.reject(rows, older))
    )
    duplicates, retrieved = int((labels.groups[rows] != rows).sum()), int(is_original.any(1).sum())

    def point(least: float) -> Point:
        flagged, yes, no = (int((kind & (best >= least)).sum()) for kind in (True, right, wrong))
        judged = yes / (yes + no) if yes + no and not labels.is_duplicate.all() else None
        shares = yes / max(flagged, 1), judged, yes / max(duplicates, 1)
        return Point(least, flagged, yes, no, *shares, 2 * yes / max(flagged + duplicates, 1))

    chosen, first = point(threshold), int(right.sum())
    among_first = metrics.average_precision(best, right) if first else 0
    return Outcome(
        questions=len(rows),
        duplicates=duplicates,
        found=chosen.confirmed,
        lost_in_retrieval=duplicates - retrieved,
        lost_in_reranking=retrieved - first,
        lost_below_threshold=first - chosen.confirmed,
        average_precision=among_first * first / max(duplicates, 1),
        at_threshold=chosen,
        by_threshold=[point(least) for least in sorted({*THRESHOLDS, threshold})],
    )


def scores_of(matches: Matches, pairs: np.ndarray) -> np.ndarray:
    """The score of each newer row with its older one, or NO_CANDIDATE if it was not retrieved."""
    places = matches.rows.searchsorted(pairs[:, 0]).clip(max=len(matches.rows) - 1)
    is_it = (matches.rows[places, None] == pairs[:, :1]) & (matches.older[places] == pairs[:, 1:])
    return np.asarray(np.where(is_it, matches.scores[places], NO_CANDIDATE).max(axis=1))
