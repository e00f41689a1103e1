"""Compare a newly trained model with the one that it would replace, on pairs held out from it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dedup.evaluation.pairs import score_pairs
from dedup.models.base import Model
from dedup.scoring import metrics

Z_95 = 1.645  # one-sided


class BaselineComparison(NamedTuple):
    """Each model's accuracy is at the threshold that suits it best on these pairs."""

    baseline: str
    held_out: int
    accuracy: float
    baseline_accuracy: float
    is_better: bool  # by more than chance


def compare(model: Model, baseline: Model, held_out: pd.DataFrame) -> BaselineComparison:
    ours, theirs = _is_right(model, held_out), _is_right(baseline, held_out)
    wins, losses = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())
    is_better = wins - losses > Z_95 * (wins + losses) ** 0.5  # McNemar's test
    accuracies = float(ours.mean()), float(theirs.mean())
    return BaselineComparison(baseline.name, len(held_out), *accuracies, is_better)


def _is_right(model: Model, pairs: pd.DataFrame) -> np.ndarray:
    scores, labels = score_pairs(model, pairs), pairs["is_duplicate"].to_numpy(bool)
    return np.asarray((scores >= metrics.best_accuracy_threshold(scores, labels)) == labels)
