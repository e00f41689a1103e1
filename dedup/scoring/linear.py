"""Fit a forum's linear layer over the pair features, under constraints that keep it sensible."""

import numpy as np

from dedup.models.info import Adaptation
from dedup.scoring.calibration import Calibration, fit_logistic
from dedup.scoring.features import FEATURES, weights_of

L2, BIAS_L2 = 8, 1e-3
MIN_TEXT_SHARE = 0.5  # of the weight that the text has when it is fitted alone
TIME_FEATURES = "days_apart", "posts_apart"
# Fewer may all come from one burst of reposts, or from one afternoon of tidying.
MIN_CONFIRMED_FOR_TIME = 100


def fit_linear(
    start: Adaptation,
    calibration: Calibration,
    features: np.ndarray,
    targets: np.ndarray,
    sample_weight: np.ndarray | float = 1,
    *,
    confirmed: int,
    l2: float = L2,
) -> Adaptation:
    """Logistic regression, regularized towards the calibrated `start`.

    `confirmed` counts the questions with a confirmed original among the examples.
    """
    prior = calibration.slope * weights_of(start)

    def bounds(name: str, weight: float) -> tuple[float | None, float | None]:
        if name in TIME_FEATURES:
            return (None, None) if confirmed >= MIN_CONFIRMED_FOR_TIME else (weight, weight)
        # More similarity, or more history of being repeated, never speaks against a pair.
        return max(0, MIN_TEXT_SHARE * weight if name == "text" else 0), None

    *weights, bias = fit_logistic(
        features,
        targets,
        np.append(prior, calibration.slope * start.bias + calibration.shift),
        np.array([l2] * len(FEATURES) + [BIAS_L2]),
        sample_weight,
        list(map(bounds, FEATURES, prior.tolist())),
    ).tolist()
    return Adaptation(base=start.base, weights=dict(zip(FEATURES, weights, strict=True)), bias=bias)
