"""Score labelled pairs, and say how well the model did."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dedup.models import Model
from dedup.progress import progress
from dedup.records import Text
from dedup.text.lexicon import Lexicon, sampled
from dedup.training import metrics
from dedup.training.data import read_pairs, require_both_kinds

PAIRS_AT_ONCE = 4096
MISTAKES_OF_EACH_KIND = 5


@dataclass(frozen=True)
class Evaluation:
    model: str
    pairs: int
    duplicates: int
    threshold: float
    accuracy: float
    precision: float
    recall: float
    f1: float
    average_precision: float
    calibration_error: float
    calibration: list[dict[str, float]]
    worst_mistakes: list[dict[str, object]]


def evaluate_pairs(model: Model, path: Path, threshold: float) -> Evaluation:
    pairs = read_pairs(path)
    require_both_kinds(pairs, f"The pairs in {path}", 1)
    scores, labels = score_pairs(model, pairs), pairs["is_duplicate"].to_numpy(bool)
    bands = metrics.calibration(scores, labels)
    return Evaluation(
        model.name,
        len(pairs),
        int(labels.sum()),
        threshold,
        metrics.accuracy(scores, labels, threshold),
        *metrics.precision_recall_f1(scores, labels, threshold),
        metrics.average_precision(scores, labels),
        metrics.calibration_error(bands),
        [band._asdict() for band in bands],
        _worst_mistakes(pairs.assign(score=scores.astype(float).round(4)), threshold),
    )


def score_pairs(model: Model, pairs: pd.DataFrame) -> np.ndarray:
    """The pairs' own texts stand in for the forum, from which word rarity is learned."""
    texts = sorted({*pairs["one"], *pairs["other"]})
    lexicon = Lexicon.learn([Text(text) for text in sampled(texts)])
    scores = []
    with progress("Scoring", total=len(pairs), unit="pairs") as bar:
        for start in range(0, len(pairs), PAIRS_AT_ONCE):
            some = pairs.iloc[start : start + PAIRS_AT_ONCE]
            sides = (list(map(Text, some[side])) for side in ("one", "other"))
            scores.append(model.classify(*(model.encode(side, lexicon) for side in sides)))
            bar.update(len(some))
    return np.concatenate(scores)


def _worst_mistakes(scored: pd.DataFrame, threshold: float) -> list[dict[str, object]]:
    wrong = scored[(scored["score"] >= threshold) != scored["is_duplicate"]]
    alarms = wrong[~wrong["is_duplicate"]].nlargest(MISTAKES_OF_EACH_KIND, "score")
    misses = wrong[wrong["is_duplicate"]].nsmallest(MISTAKES_OF_EACH_KIND, "score")
    return [
        {"text1": one, "text2": other, "is_duplicate": label, "score": score}
        for one, other, label, score in pd.concat([alarms, misses]).itertuples(index=False)
    ]
