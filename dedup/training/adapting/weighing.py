"""Fit the weights by which an adapted model adds up its clues, and set the scale of its scores."""

import numpy as np

from dedup.matching.clues import CLUES
from dedup.matching.matcher import Matches
from dedup.models.model import Adaptation
from dedup.probability import Calibration, calibrate, fit_logistic, logit, sigmoid
from dedup.training.labels import Labels

CAUTION, BIAS_CAUTION = 8, 1e-3
DOUBT = 0.5  # at most this much of an unjudged pair's weight goes, as moderators miss duplicates
QUEUE_SHARES = 0.02, 0.5  # of the questions; a quantile outside these is too noisy to go by
HIGHEST_LOGIT = 7  # above it, stored scores run out of decimals and tie
DECIMALS = 4


def unweighed(base: str) -> Adaptation:
    return Adaptation(base=base, weights={"text": 1}, bias=0)


def fit_weights(base: str, matches: Matches, labels: Labels) -> Adaptation:
    kept = matches.is_compared
    clues = matches.clues[kept]
    yes, no = (ask(matches.rows, matches.older)[kept] for ask in (labels.confirm, labels.reject))
    text, is_judged = clues[:, CLUES.index("text")], yes | no
    if labels.are_reviews:
        # Nobody looked at the unjudged pairs, so they only hold the scores where they were.
        line = calibrate(text[is_judged], yes[is_judged])
        targets = np.where(is_judged, yes, sigmoid(line(text)))
        importance = np.where(is_judged, 1, is_judged.mean())
    else:
        targets, importance = yes, np.where(is_judged, 1, 1 - DOUBT * sigmoid(text))
        line = calibrate(text, targets, importance)

    prior = np.array([*(line.slope * (name == "text") for name in CLUES), line.shift])
    caution = np.array([CAUTION] * len(CLUES) + [BIAS_CAUTION])
    *weights, bias = fit_logistic(clues, targets, prior, caution, importance).tolist()
    return Adaptation(base=base, weights=dict(zip(CLUES, weights, strict=True)), bias=bias)


def same_queue(before: Matches, after: Matches, threshold: float) -> Calibration:
    """The line after which the threshold flags about as many questions as it did."""
    old, new = (logit(some.scores[some.is_best & some.is_compared]) for some in (before, after))
    if not len(old):
        return Calibration()
    share = np.clip(np.mean(sigmoid(old) >= threshold), *QUEUE_SHARES)
    wanted, edge = (float(np.quantile(logits, 1 - share)) for logits in (old, new))
    slope = min(1, max(1, HIGHEST_LOGIT - wanted) / max(1, new.max() - edge))
    return Calibration(slope, wanted - slope * edge)


def rescaled(adaptation: Adaptation, line: Calibration) -> Adaptation:
    weights = {name: round(line.slope * w, DECIMALS) for name, w in adaptation.weights.items()}
    bias = round(line.slope * adaptation.bias + line.shift, DECIMALS)
    return adaptation.model_copy(update={"weights": weights, "bias": bias})
