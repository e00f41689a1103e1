"""Scores as probabilities: logistic regression, calibration, and the threshold for a precision."""

from typing import NamedTuple

import numpy as np

FEWEST_OF_EACH = 5  # verdicts, for a calibration
SURE = 1e-4  # a stored score has four decimals
NEWTON_STEPS, HALVINGS, SETTLED = 50, 20, 1e-7
CAUTION = np.array([2, 0.2])  # with a calibration's slope, and with its shift
LEAST_SLOPE = 0.2  # so that a calibration never turns the queue round, or flattens it


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def logit(scores: np.ndarray) -> np.ndarray:
    scores = scores.clip(SURE, 1 - SURE)
    return np.asarray(np.log(scores / (1 - scores)))


def fit_logistic(
    features: np.ndarray,
    labels: np.ndarray,
    prior: np.ndarray,
    caution: np.ndarray | float = 1,
    importance: np.ndarray | float = 1,
) -> np.ndarray:
    """The weights, and last the bias. They leave `prior` only as far as the labels demand.

    A label may lie between 0 and 1. `caution` is by weight, and `importance` by row.
    """
    inputs = np.column_stack([features, np.ones(len(features))]).astype(np.float64)
    weights, caution = prior.astype(np.float64), np.broadcast_to(caution, prior.shape)

    def loss(weights: np.ndarray) -> float:
        logits = inputs @ weights
        misfit = importance * (np.logaddexp(0, logits) - labels * logits)
        return float(misfit.sum() + caution @ (weights - prior) ** 2 / 2)

    for _ in range(NEWTON_STEPS):
        scores = sigmoid(inputs @ weights)
        slope = inputs.T @ (importance * (scores - labels)) + caution * (weights - prior)
        bend = (inputs.T * (importance * scores * (1 - scores))) @ inputs + np.diag(caution)
        step, before = np.linalg.solve(bend, slope), loss(weights)
        tries = (weights - step / 2**halved for halved in range(HALVINGS))
        weights = next((tried for tried in tries if loss(tried) < before), weights)
        if before - loss(weights) < SETTLED:
            break
    return weights


def fit_evidence(features: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """As `fit_logistic`, but a feature that would count against a duplicate gets no weight."""
    weights = fit_logistic(features, labels, prior)
    if (weights[:-1] >= 0).all():
        return weights
    worst = int(weights[:-1].argmin())
    rest = fit_evidence(np.delete(features, worst, axis=1), labels, np.delete(prior, worst))
    return np.insert(rest, worst, 0)


class Calibration(NamedTuple):
    """A straight line from logits to better ones. It keeps their order."""

    slope: float = 1
    shift: float = 0

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(self.slope * logits + self.shift)


def has_both_kinds(labels: np.ndarray) -> bool:
    return bool(min(labels.sum(), (~labels).sum()) >= FEWEST_OF_EACH)


def calibrate(
    logits: np.ndarray, labels: np.ndarray, importance: np.ndarray | float = 1
) -> Calibration:
    features = logits[:, None]
    slope, shift = fit_logistic(features, labels, np.array([1, 0]), CAUTION, importance)
    if slope < LEAST_SLOPE:
        least, fixed = np.array([LEAST_SLOPE, 0]), CAUTION * [1e9, 1]
        slope, shift = fit_logistic(features, labels, least, fixed, importance)
    return Calibration(float(slope), float(shift))


def threshold_for(precision: float, scores: np.ndarray, calibration: Calibration) -> float | None:
    """The lowest threshold at which that share of the flagged pairs should be duplicates."""
    distinct, counts = (part[::-1] for part in np.unique(scores, return_counts=True))
    expected = (counts * sigmoid(calibration(logit(distinct)))).cumsum() / counts.cumsum()
    enough = distinct[(expected >= precision) & (distinct > 0)]
    return float(enough[-1]) if len(enough) else None
