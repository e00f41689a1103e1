"""Refit the linear layer on reviewed pairs' features, if cross-validation shows a gain."""

from typing import NamedTuple

import numpy as np

from dedup.models.info import Adaptation
from dedup.scoring.calibration import Calibration, calibrate, logit
from dedup.scoring.features import linear_logits, rescaled
from dedup.scoring.linear import fit_linear
from dedup.scoring.metrics import Ranking, gain_interval

MIN_NEW_VERDICTS = 50  # between two attempts
MIN_PER_CLASS = 20  # among the held-out verdicts
FOLDS = 5
# Reviews cover only the top of the queue, and a loose fit to them ranks the rest worse, which
# cross-validation among them cannot show. Chosen by simulating the training forums.
L2 = 100
RECENT_QUESTIONS = 2000  # the newest, by whose scores new weights are put on the model's scale
QUEUE_SHARES = 0.02, 0.5  # of the questions; a quantile outside these is too noisy to go by


class Examples(NamedTuple):
    """Reviewed pairs."""

    features: np.ndarray
    is_duplicate: np.ndarray
    questions: np.ndarray  # each pair's newer question, as any key
    is_new: np.ndarray  # the weights in use were not fitted to it

    def are_enough(self, tried: int) -> bool:
        """Tell whether to refit.

        The last attempt, which failed, had `tried` of the new verdicts.
        """
        new = self.is_duplicate[self.is_new]
        has_both = min(new.sum(), (~new).sum()) >= MIN_PER_CLASS
        return bool(has_both and len(new) >= tried + MIN_NEW_VERDICTS)


class Refit(NamedTuple):
    """Average precision on the new verdicts, and the weights if they are better."""

    before: float
    after: float
    gain_interval: tuple[float, float] | None
    adaptation: Adaptation | None


def refit(start: Adaptation, in_use: Adaptation, examples: Examples) -> Refit:
    """Cross-validate new weights against those in use.

    Each fit begins at `start`, the model's own weights, so that errors do not add up.
    """
    features, is_duplicate, questions, is_new = examples
    folds = np.unique(questions, return_inverse=True)[1] % FOLDS
    logits = np.empty(len(features))
    for fold in range(FOLDS):
        is_held_out = is_new & (folds == fold)
        fitted = _fit(start, examples, folds != fold)
        logits[is_held_out] = linear_logits(fitted, features[is_held_out])

    truth = is_duplicate[is_new]
    before = Ranking(linear_logits(in_use, features[is_new]), truth, truth)
    after = Ranking(logits[is_new], truth, truth)
    interval = gain_interval(before, after)
    is_better = interval is not None and interval[0] > 0
    adaptation = _fit(start, examples, np.ones(len(features), bool)) if is_better else None
    return Refit(before.average_precision(), after.average_precision(), interval, adaptation)


def _fit(start: Adaptation, examples: Examples, kept: np.ndarray) -> Adaptation:
    features, is_duplicate = examples.features[kept], examples.is_duplicate[kept]
    calibration = calibrate(linear_logits(start, features), is_duplicate)
    confirmed = len(np.unique(examples.questions[kept][is_duplicate]))
    return fit_linear(start, calibration, features, is_duplicate, confirmed=confirmed, l2=L2)


def on_scale_of(
    start: Adaptation,
    fitted: Adaptation,
    threshold: float,
    features: np.ndarray,
    questions: np.ndarray,
) -> Adaptation:
    """Rescale `fitted`, so that the threshold flags as many questions as it does under `start`.

    The scores also get the same spread, so that a threshold means what it did.
    """
    keys, places = np.unique(questions, return_inverse=True)
    old, new = np.full((2, len(keys)), -np.inf)
    for best, adaptation in ((old, start), (new, fitted)):
        np.maximum.at(best, places, linear_logits(adaptation, features))
    share = np.clip(np.mean(old >= logit(np.array(threshold))), *QUEUE_SHARES)
    wanted, edge = (float(np.quantile(best, 1 - share)) for best in (old, new))
    old_spread, new_spread = (float(best[best >= np.median(best)].std()) for best in (old, new))
    slope = old_spread / new_spread if old_spread and new_spread else 1
    return rescaled(fitted, Calibration(slope, wanted - slope * edge))
