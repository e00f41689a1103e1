"""Fit the weights by which an adapted model adds up its clues."""

import numpy as np

from dedup.matching.clues import CLUES
from dedup.matching.matcher import Matches
from dedup.models.model import Adaptation
from dedup.probability import calibrate, fit_logistic, sigmoid
from dedup.training.labels import Labels

CAUTION, BIAS_CAUTION = 8, 1e-3
DOUBT = 0.5  # at most this much of an unjudged pair's weight goes, as moderators miss duplicates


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
