from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dedup.scoring import metrics
from dedup.scoring.calibration import fit_logistic
from tests.support import dedup, facts, refusal, write_csv

SAME = "How do I fix a flat tyre?", "How can I fix my flat tyre?"
UNLIKE = "How do I fix a flat tyre?", "Where can I camp in Norway?"


@pytest.fixture
def pairs():
    labelled = [(SAME, 1)] * 3 + [(SAME, 0.0)] + [(UNLIKE, 0)] * 4 + [(UNLIKE, 1)] * 2
    rows = [{"question1": a, "question2": b, "is_duplicate": y} for (a, b), y in labelled]
    return write_csv("pairs.csv", rows)


def test_the_figures(pairs):
    result = facts("evaluate", "--pairs", pairs, "--threshold", 0.3)
    assert result["accuracy"] == 0.7
    assert result["f1"] == pytest.approx(2 * 3 / (4 + 5))
    assert result["average_precision"] == pytest.approx((3 * 0.75 + 2 * 0.5) / 5)
    low, high = result["calibration"]
    assert (low["pairs"], high["pairs"], high["duplicate_share"]) == (6, 4, 0.75)
    mistakes = [(row["text2"], row["is_duplicate"]) for row in result["worst_mistakes"]]
    assert mistakes == [(SAME[1], False), (UNLIKE[1], True), (UNLIKE[1], True)]


def test_a_person_sees_the_mistakes_and_no_store_is_made(pairs):
    shown = dedup("evaluate", "--pairs", pairs, "--threshold", 0.3).stdout
    assert "accuracy 70.00%" in shown
    assert UNLIKE[1] in shown.partition("Missed:")[2]
    assert [path.name for path in Path().iterdir()] == [pairs]


def test_one_kind_of_pair_is_not_enough():
    Path("pairs.csv").write_text("text1,text2,label\na,b,0")
    assert "0 duplicates and 1 others" in refusal("evaluate", "--pairs", "pairs.csv")


def test_recall_counts_no_duplicate_that_dedup_itself_proposed(lite):
    lite.run()
    lite.judge({(11, 2): "yes", (18, 3): "yes", (25, 4): "yes"})
    result = facts("evaluate", "--store", lite.url)
    assert (result["found"], result["closed_duplicates"], result["judged_precision"]) == (
        3,
        0,
        None,
    )
    assert {result[key] for key in ("recall", "f1", "average_precision")} == {None}
    assert "say nothing of how many it misses" in lite.do("evaluate").stdout

    closures = [{"duplicate_id": 22, "original_id": 5}, {"duplicate_id": 24, "original_id": 7}]
    lite.do("import", write_csv("closures.csv", closures))
    result = facts("evaluate", "--store", lite.url)
    assert (result["found"], result["closed_duplicates"], result["recall"]) == (4, 2, 0.5)


@settings(max_examples=15)  # scikit-learn validates its input at each of 99 thresholds
@given(st.lists(st.tuples(st.integers(0, 10), st.booleans()), max_size=30))
def test_metrics_follow_their_definitions(rows):
    rows = [(5, True), *rows]
    scores, labels = np.array([s / 10 for s, _ in rows]), np.array([y for _, y in rows])
    precisions = [labels[scores >= score].mean() for score in scores[labels]]
    assert metrics.average_precision(scores, labels) == pytest.approx(np.mean(precisions))
    best = metrics.accuracy(scores, labels, metrics.best_accuracy_threshold(scores, labels))
    assert best == max(metrics.accuracy(scores, labels, n / 10 - 0.05) for n in range(1, 11))
    bands = metrics.calibration_bins(scores, labels)
    assert sum(band.pairs * band.duplicate_share for band in bands) == pytest.approx(labels.sum())
    assert metrics.calibration_error(bands) >= abs(scores.mean() - labels.mean()) - 1e-9


def test_logistic_regression_finds_the_weights_but_gives_none_below_zero():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20_000, 2))
    labels = features @ [2, -0.1] - 1 + rng.logistic(size=len(features)) > 0
    weights = fit_logistic(features, labels, np.zeros(3), bounds=[(0, None)] * 2)
    assert weights[1] == 0
    assert weights == pytest.approx([2, 0, -1], abs=0.1)
