"""How well scores agree with labels. A pair is flagged when its score reaches the threshold."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

CALIBRATION_BINS = 10
THRESHOLDS = np.arange(1, 100) / 100
RESAMPLES, CONFIDENCE = 500, 0.9
MIN_RELEVANT = 20  # with fewer, the bootstrap's interval is too narrow to believe


class CalibrationBin(NamedTuple):
    """The pairs whose scores lie in one range."""

    start: float
    end: float
    pairs: int
    mean_score: float
    duplicate_share: float


class Ranking(NamedTuple):
    """Scored items: pairs, or questions with their best matches."""

    scores: np.ndarray
    is_right: np.ndarray
    is_relevant: np.ndarray  # it could have been right, and so counts towards recall

    def average_precision(self) -> float:
        return float(self.average_precisions([np.ones(len(self.scores))])[0])

    def average_precisions(self, samples: Iterable[np.ndarray]) -> np.ndarray:
        """Return each resample's average precision.

        A resample says how often it holds each item.
        """
        ranks = np.unique(-self.scores, return_inverse=True)[1]
        found = []
        for counts in samples:
            flagged, right = (np.bincount(ranks, some) for some in (counts, counts * self.is_right))
            precisions = right.cumsum() / flagged.cumsum().clip(min=1)
            found.append((precisions * right).sum() / max(counts[self.is_relevant].sum(), 1))
        return np.array(found)


def gain_interval(before: Ranking, after: Ranking) -> tuple[float, float] | None:
    """Bootstrap an interval for the gain in average precision, or None with too few duplicates."""
    size = len(before.scores)
    if before.is_relevant.sum() < MIN_RELEVANT:
        return None

    def resampled(ranking: Ranking) -> np.ndarray:
        random = np.random.default_rng(0)
        draws = (random.integers(size, size=size) for _ in range(RESAMPLES))
        return ranking.average_precisions(np.bincount(drawn, minlength=size) for drawn in draws)

    gains = resampled(after) - resampled(before)
    low, high = np.quantile(gains, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    return low, high


def _sklearn() -> Any:
    """Import scikit-learn on first use, as that takes a second which the job need not spend."""
    from sklearn import metrics

    return metrics


def accuracy(scores: np.ndarray, labels: np.ndarray, threshold: float) -> float:
    return float(_sklearn().accuracy_score(labels, scores >= threshold))


def precision_recall_f1(
    scores: np.ndarray, labels: np.ndarray, threshold: float
) -> tuple[float, float, float]:
    precision, recall, f1, _ = _sklearn().precision_recall_fscore_support(
        labels, scores >= threshold, average="binary", zero_division=0
    )
    return float(precision), float(recall), float(f1)


def average_precision(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(_sklearn().average_precision_score(labels, scores))


def log_loss(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(_sklearn().log_loss(labels, scores, labels=[False, True]))


def best_accuracy_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    return _best_threshold(lambda threshold: accuracy(scores, labels, threshold))


def best_f1_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    return _best_threshold(lambda threshold: precision_recall_f1(scores, labels, threshold)[2])


def _best_threshold(metric: Callable[[float], float]) -> float:
    """Return the threshold with the best metric, and of equals, the nearest to a half."""
    return float(max(THRESHOLDS, key=lambda threshold: (metric(threshold), -abs(threshold - 0.5))))


def calibration_bins(scores: np.ndarray, labels: np.ndarray) -> list[CalibrationBin]:
    """Bin the scores for a reliability diagram. scikit-learn's bins lack the counts."""
    indices = (scores * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    bins = []
    for index in np.unique(indices).tolist():
        edges, inside = (index / CALIBRATION_BINS, (index + 1) / CALIBRATION_BINS), indices == index
        means = float(scores[inside].mean()), float(labels[inside].mean())
        bins.append(CalibrationBin(*edges, int(inside.sum()), *means))
    return bins


def calibration_error(bins: list[CalibrationBin]) -> float:
    """The expected calibration error: the mean gap between a bin's score and its duplicate rate."""
    gaps = [abs(one.mean_score - one.duplicate_share) for one in bins]
    return float(np.average(gaps, weights=[one.pairs for one in bins]))
