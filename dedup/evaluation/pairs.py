"""Reading a file of labelled pairs, and measuring a model on it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dedup.errors import InputError
from dedup.io.batches import progress
from dedup.io.files import MEANINGS, Table, as_id
from dedup.models.base import Model
from dedup.records import Text
from dedup.scoring import metrics
from dedup.text.tfidf import CorpusStats

TEXT_COLUMNS = [(f"{name}1", f"{name}2") for name in ("question", "text", "title", "sentence")]
LABEL_COLUMNS = ("isduplicate", "label", "duplicate")
BATCH_SIZE = 4096
MISTAKES_PER_CLASS = 5


@dataclass(frozen=True)
class PairEvaluation:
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


def read_pairs(path: Path) -> pd.DataFrame:
    """Read the columns `one`, `other` and `is_duplicate`, and skip the rows that lack a text."""

    def is_header(keys: set[str]) -> bool:
        return any(map(keys.issuperset, TEXT_COLUMNS)) and not keys.isdisjoint(LABEL_COLUMNS)

    table = Table(path, is_header, "the columns text1, text2 and label, or Quora's")
    sides = next(names for names in TEXT_COLUMNS if set(names) <= set(table.columns))
    label = next(name for name in LABEL_COLUMNS if name in table.columns)
    rows = []
    for line, cells in table.rows(*sides, label):
        word = as_id(cells.get(label, ""))  # pandas may write 1 as 1.0
        if (meaning := MEANINGS.get(word.lower())) is None:
            raise InputError(f"{path}, line {line}: {word[:40]!r} is no label. Write 1 or 0.")
        texts = [" ".join(cells.get(side, "").split()) for side in sides]
        if all(texts):
            rows.append((*texts, meaning))
    return pd.DataFrame(rows, columns=["one", "other", "is_duplicate"])


def require_both_classes(pairs: pd.DataFrame, name: str, minimum: int, advice: str = "") -> None:
    duplicates = int(pairs["is_duplicate"].sum())
    if min(duplicates, len(pairs) - duplicates) < minimum:
        raise InputError(
            f"{name} hold {duplicates} duplicates and {len(pairs) - duplicates} others. "
            f"Give at least {minimum} of each{advice}."
        )


def evaluate_pairs(model: Model, path: Path, threshold: float) -> PairEvaluation:
    pairs = read_pairs(path)
    require_both_classes(pairs, f"The pairs in {path}", 1)
    scores, labels = score_pairs(model, pairs), pairs["is_duplicate"].to_numpy(bool)
    bins = metrics.calibration_bins(scores, labels)
    return PairEvaluation(
        model.name,
        len(pairs),
        int(labels.sum()),
        threshold,
        metrics.accuracy(scores, labels, threshold),
        *metrics.precision_recall_f1(scores, labels, threshold),
        metrics.average_precision(scores, labels),
        metrics.calibration_error(bins),
        [one._asdict() for one in bins],
        _worst_mistakes(pairs.assign(score=scores.astype(float).round(4)), threshold),
    )


def score_pairs(model: Model, pairs: pd.DataFrame) -> np.ndarray:
    """Score each pair. With no forum at hand, the word statistics come from the pairs' texts."""
    texts = sorted({*pairs["one"], *pairs["other"]})
    stats = CorpusStats.fit_titles(texts)
    scores = []
    with progress("Scoring", total=len(pairs), unit="pairs") as bar:
        for start in range(0, len(pairs), BATCH_SIZE):
            some = pairs.iloc[start : start + BATCH_SIZE]
            sides = (list(map(Text, some[side])) for side in ("one", "other"))
            scores.append(model.classify(*(model.encode(side, stats) for side in sides)))
            bar.update(len(some))
    # A score's last bits depend on its place in the batch, and a repeated pair must tie.
    repeats = pairs.assign(score=np.concatenate(scores)).groupby(["one", "other"], sort=False)
    return np.asarray(repeats["score"].transform("first"))


def _worst_mistakes(scored: pd.DataFrame, threshold: float) -> list[dict[str, object]]:
    wrong = scored[(scored["score"] >= threshold) != scored["is_duplicate"]]
    false_positives = wrong[~wrong["is_duplicate"]].nlargest(MISTAKES_PER_CLASS, "score")
    false_negatives = wrong[wrong["is_duplicate"]].nsmallest(MISTAKES_PER_CLASS, "score")
    return [
        {"text1": one, "text2": other, "is_duplicate": label, "score": score}
        for one, other, label, score in pd.concat([false_positives, false_negatives]).itertuples(
            index=False
        )
    ]
