"""Give an adapted model's scores a meaning. That never changes their order."""

import numpy as np

from dedup.matching.matcher import NO_CANDIDATE
from dedup.models.model import Adaptation
from dedup.probability import Calibration, calibrate, has_both_kinds, logit, sigmoid
from dedup.records import IDENTICAL
from dedup.training.adapting.trials import Trials, Version

QUEUE_SAMPLE = 2000
QUEUE_SHARES = 0.02, 0.5  # of the questions; a quantile outside these is too noisy to go by
HIGHEST_LOGIT = 7  # above it, stored scores run out of decimals and tie
CALIBRATED_THRESHOLDS = 0.1, 0.5
DECIMALS = 4


def scale(
    trials: Trials, best: Version, untuned: Version, base: Version
) -> tuple[Adaptation, float]:
    """The adaptation, and its own threshold. `untuned` has a tower that has seen no verdicts."""
    threshold = trials.model.threshold
    familiar = Calibration() if best is base else _as_before(trials, best, base)
    probable = _as_probabilities(trials, best, untuned)
    if probable is None:
        return _rescaled(best.adaptation, familiar), threshold
    # A few stern verdicts must not empty the queue, so it stays at least as long as it was.
    as_long = sigmoid(probable((logit(np.array(threshold)) - familiar.shift) / familiar.slope))
    adaptation = _rescaled(best.adaptation, probable).model_copy(update={"is_calibrated": True})
    return adaptation, round(float(as_long.clip(*CALIBRATED_THRESHOLDS)), 2)


def _as_probabilities(trials: Trials, version: Version, untuned: Version) -> Calibration | None:
    """None without reviews of both kinds."""
    labels = trials.labels
    if not has_both_kinds(labels.is_duplicate[labels.is_reviewed]):
        return None
    scores = trials.scores(version, labels)
    if version is not untuned:  # a tower's scores of its own lessons flatter it
        is_lesson = labels.pairs[:, 0] < trials.newer.start
        scores[is_lesson] = trials.scores(untuned, labels)[is_lesson]
    usable = labels.is_reviewed & (scores != NO_CANDIDATE) & (scores < IDENTICAL)
    truth = labels.is_duplicate[usable]
    return calibrate(logit(scores[usable]), truth) if has_both_kinds(truth) else None


def _as_before(trials: Trials, version: Version, base: Version) -> Calibration:
    """So that the model's threshold flags about as many questions as it did."""
    size, threshold = trials.labels.size, logit(np.array(trials.model.threshold))
    rows = np.arange(0, size, size // QUEUE_SAMPLE + 1)
    queues = (trials.replay(some, rows) for some in (base, version))
    old, new = (logit(found.scores[found.is_best & found.is_compared]) for found in queues)
    if not len(old):
        return Calibration()
    share = np.clip(np.mean(old >= threshold), *QUEUE_SHARES)
    wanted, edge = (float(np.quantile(logits, 1 - share)) for logits in (old, new))
    if version.adaptation.learned_until and edge > wanted:
        # Closures miss duplicates, so the odds that they teach may be too low, but not too high.
        return Calibration()
    slope = min(1, max(1, HIGHEST_LOGIT - wanted) / max(1, new.max() - edge))
    return Calibration(slope, wanted - slope * edge)


def _rescaled(adaptation: Adaptation, line: Calibration) -> Adaptation:
    weights = {name: round(line.slope * w, DECIMALS) for name, w in adaptation.weights.items()}
    bias = round(line.slope * adaptation.bias + line.shift, DECIMALS)
    return adaptation.model_copy(update={"weights": weights, "bias": bias})
