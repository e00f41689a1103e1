import numpy as np
import pytest

import dedup as package
from dedup.scoring.calibration import Calibration, calibrate, sigmoid, threshold_for
from tests.support import configure, refusal
from tests.toy_forum import close, on_one_topic, review, toy_forum


@pytest.fixture
def reviewed(new_database):
    forum, _ = toy_forum(new_database("sqlite"), 500)
    forum.run()
    review(forum, sorted(forum.pairs())[::8])
    return forum


def test_a_calibration_finds_the_true_line_and_never_turns_the_order_round():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, 5000)
    labels = rng.random(5000) < sigmoid(0.5 * logits - 1)
    assert calibrate(logits, labels) == pytest.approx((0.5, -1), abs=0.1)
    assert calibrate(logits, ~labels).slope > 0


def test_the_threshold_is_the_lowest_that_keeps_the_precision():
    scores = np.array([0.9, 0.7, 0.7, 0.3])
    found = [threshold_for(aim, scores, Calibration()) for aim in (0.95, 0.8, 0.75, 0.6)]
    assert found == [None, 0.9, 0.7, 0.3]


def test_a_precision_is_met_remembered_and_replaced_by_a_threshold(reviewed):
    thresholds = []
    for aim in (0.88, 0.96):
        summary = reviewed.run("--precision", aim)
        assert (summary["precision"], summary["pairs_scored"]) == (aim, 0)
        flagged = [p for p, score in reviewed.pairs().items() if score >= summary["threshold"]]
        assert np.mean([on_one_topic(reviewed, p) for p in flagged]) == pytest.approx(aim, abs=0.05)
        thresholds.append(summary["threshold"])
    assert thresholds[0] < thresholds[1] == reviewed.run()["threshold"]
    assert package.run(reviewed.url, precision=0.88).threshold == thresholds[0]

    configure("match.precision = 0.9")
    assert reviewed.run("--threshold", 0.7)["precision"] is None
    configure("")
    assert reviewed.run()["threshold"] == 0.7


def test_a_precision_outlives_its_verdicts_with_a_warning(reviewed):
    judged = sorted(reviewed.pairs())[::8]
    reviewed.run("--precision", 0.9)
    reviewed.judge(dict.fromkeys(judged, "undo"))
    summary = reviewed.run()
    assert (summary["threshold"], summary["precision"]) == (0.6, None)
    assert "5 rejected" in summary["warnings"][0]


def test_a_precision_needs_reviews_of_both_kinds(forum):
    assert "5 rejected" in refusal("run", forum.url, "--precision", 0.9)
    assert forum.tables() == ["questions"]
    assert "Keep one" in refusal("run", forum.url, "--precision", 0.9, "--threshold", 0.5)
    forum.run()
    close(forum, [{"duplicate_id": n + 10, "original_id": n} for n in range(1, 9)])
    forum.judge({(n + 20, n): "no" for n in range(1, 9)})
    assert "5 rejected" in refusal("run", forum.url, "--precision", 0.9)
    forum.judge({(n + 25, n): "yes" for n in range(1, 9)})
    assert "among the model's candidates" in forum.run("--precision", 0.9)["warnings"][0]
