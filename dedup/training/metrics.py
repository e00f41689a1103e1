"""How well scores agree with labels. A pair is flagged when its score reaches the threshold."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

BANDS = 10
THRESHOLDS = np.arange(1, 100) / 100


class Band(NamedTuple):
    """The pairs whose scores lie in one range."""

    start: float
    end: float
    pairs: int
    mean_score: float
    duplicate_share: float


def accuracy(scores: np.ndarray, labels: np.ndarray, threshold: float) -> float:
    return float(np.mean((scores >= threshold) == labels))


def best_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    return _best(lambda threshold: accuracy(scores, labels, threshold))


def best_f1_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    return _best(lambda threshold: precision_recall_f1(scores, labels, threshold)[2])


def _best(merit: Callable[[float], float]) -> float:
    """Of equally good thresholds, the nearest to a half."""
    return float(max(THRESHOLDS, key=lambda threshold: (merit(threshold), -abs(threshold - 0.5))))


def precision_recall_f1(
    scores: np.ndarray, labels: np.ndarray, threshold: float
) -> tuple[float, float, float]:
    flagged, wanted = int((scores >= threshold).sum()), int(labels.sum())
    found = int(labels[scores >= threshold].sum())
    return found / max(flagged, 1), found / max(wanted, 1), 2 * found / max(flagged + wanted, 1)


def average_precision(scores: np.ndarray, labels: np.ndarray) -> float:
    """The mean, over the duplicates, of the precision among the pairs that score as high."""
    everything, duplicates = np.sort(scores), np.sort(scores[labels])
    found, flagged = (len(s) - s.searchsorted(duplicates) for s in (duplicates, everything))
    return float(np.mean(found / flagged))


def log_loss(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(-np.log(np.where(labels, scores, 1 - scores).clip(1e-7)).mean())


def calibration(scores: np.ndarray, labels: np.ndarray) -> list[Band]:
    numbers = (scores * BANDS).astype(int).clip(max=BANDS - 1)
    return [
        Band(n / BANDS, (n + 1) / BANDS, int(at.sum()), float(scores[at].mean()), labels[at].mean())
        for n in np.unique(numbers).tolist()
        for at in [numbers == n]
    ]


def calibration_error(bands: list[Band]) -> float:
    """How far a score lies, on average, from the share of duplicates among such scores."""
    gaps = [abs(band.mean_score - band.duplicate_share) for band in bands]
    return float(np.average(gaps, weights=[band.pairs for band in bands]))
