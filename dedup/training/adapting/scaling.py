"""Give an adapted model's scores a meaning. That never changes their order."""

import numpy as np

from dedup.matching.matcher import NO_CANDIDATE
from dedup.models.model import Adaptation
from dedup.probability import Calibration, calibrate, has_both_kinds, logit
from dedup.records import IDENTICAL
from dedup.training.adapting.trials import Trials, Version

QUEUE_SAMPLE = 2000
QUEUE_SHARES = 0.02, 0.5  # of the questions; a quantile outside these is too noisy to go by
HIGHEST_LOGIT = 7  # above it, stored scores run out of decimals and tie
DECIMALS = 4


def as_probabilities(trials: Trials, version: Version, untuned: Version) -> Adaptation | None:
    """None without reviews of both kinds. `untuned` has a tower that has seen no verdicts."""
    labels = trials.labels
    if not has_both_kinds(labels.is_duplicate[labels.is_reviewed]):
        return None
    scores = trials.scores(version, labels)
    if version is not untuned:  # a tower's scores of its own lessons flatter it
        is_lesson = labels.pairs[:, 0] < trials.newer.start
        scores[is_lesson] = trials.scores(untuned, labels)[is_lesson]
    usable = labels.is_reviewed & (scores != NO_CANDIDATE) & (scores < IDENTICAL)
    if not has_both_kinds(labels.is_duplicate[usable]):
        return None
    line = calibrate(logit(scores[usable]), labels.is_duplicate[usable])
    return _rescaled(version.adaptation, line).model_copy(update={"is_calibrated": True})


def as_before(trials: Trials, version: Version, base: Version) -> Adaptation:
    """So that the model's threshold flags about as many questions as it did."""
    size, threshold = trials.labels.size, logit(np.array(trials.model.threshold))
    rows = np.arange(0, size, size // QUEUE_SAMPLE + 1)
    queues = (trials.replay(some, rows) for some in (base, version))
    old, new = (logit(found.scores[found.is_best & found.is_compared]) for found in queues)
    if not len(old):
        return version.adaptation
    share = np.clip(np.mean(old >= threshold), *QUEUE_SHARES)
    wanted, edge = (float(np.quantile(logits, 1 - share)) for logits in (old, new))
    if version.adaptation.learned_until and edge > wanted:
        # Closures miss duplicates, so the odds that they teach may be too low, but not too high.
        return _rescaled(version.adaptation, Calibration())
    slope = min(1, max(1, HIGHEST_LOGIT - wanted) / max(1, new.max() - edge))
    return _rescaled(version.adaptation, Calibration(slope, wanted - slope * edge))


def _rescaled(adaptation: Adaptation, line: Calibration) -> Adaptation:
    weights = {name: round(line.slope * w, DECIMALS) for name, w in adaptation.weights.items()}
    bias = round(line.slope * adaptation.bias + line.shift, DECIMALS)
    return adaptation.model_copy(update={"weights": weights, "bias": bias})
