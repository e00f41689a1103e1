"""The product on real forums. benchmarks/ measures the larger ones."""

import csv
import runpy

import pandas as pd
import pytest

from dedup import find_duplicates
from tests.support import ROOT, Site, dedup, facts

Labels = runpy.run_path(str(ROOT / "benchmarks/score.py"))["Labels"]


def test_a_whole_stack_exchange_dump(shared):
    summary = facts("run", shared / "data/dumps/beer.stackexchange.com.7z")
    assert (summary["questions"], summary["warnings"]) == (1029, [])
    assert facts("status")["confirmed"] == 24
    assert all(
        row["url"].startswith("https://beer.") for row in Site("dedup.db").export("--clusters")
    )


@pytest.mark.parametrize(("forum", "least"), [("english", 0.33), ("hadoop", 0.6)])
def test_the_best_match_is_often_the_moderators_own(shared, forum, least):
    folder = shared / "data/forums" / forum
    assert facts("run", folder / "questions.csv.gz")["warnings"] == []
    dedup("export", "pairs.csv", "--all")
    assert Labels(folder).score_pairs(pd.read_csv("pairs.csv"))["hit@1"] >= least


@pytest.mark.parametrize(
    ("file", "flagged"),
    [
        ("log-hides-question/questions.csv", [[10, 9]]),
        ("log-hides-question/log-after.csv", [[10, 9]]),
        ("series-titles/questions.csv", []),
        ("chinese-minority/questions.csv", []),
    ],
)
def test_forums_whose_posts_mislead(shared, file, flagged):
    pairs = find_duplicates(pd.read_csv(shared / "cases" / file))
    assert pairs[["question_id", "original_id"]].to_numpy().tolist() == flagged


def test_rewordings_beat_look_alikes(shared):
    rows = pd.read_csv(shared / "cases/contrasts.tsv", sep="\t", quoting=csv.QUOTE_NONE)
    pairs = find_duplicates([*rows["anchor"], *rows["same"], *rows["different"]], threshold=0)
    scores = pairs.set_index(["question_id", "original_id"])["score"]
    same, different = (
        scores.reindex(zip(rows.index + offset, rows.index, strict=True), fill_value=0).to_numpy()
        for offset in (len(rows), 2 * len(rows))
    )
    assert (same > different).sum() >= 50


def test_the_scorer_on_a_forum_small_enough_to_check_by_hand(tmp_path):
    (tmp_path / "links.csv").write_text("duplicate_id,original_id\n3,1\n5,3\n6,2\n")
    rows = [(1, 5, 0.9), (4, 2, 0.8), (6, 4, 0.7), (3, 1, 0.6), (6, 2, 0.5), (6, 1, None)]
    pairs, labels = (
        pd.DataFrame(rows, columns=["question_id", "original_id", "score"]),
        Labels(tmp_path),
    )
    expected = {"hit@1": 2 / 3, "hit@10": 1, "queue_ap": (1 + 2 / 4) / 3, "p@100": 0.02}
    assert labels.score_pairs(pairs) == pytest.approx(expected | {"duplicates": 3})
    assert labels.recall(pairs[:3]) == pytest.approx(1 / 3)
    assert Labels(tmp_path, later=True).score_pairs(pairs)["hit@1"] == 0
    members = pd.DataFrame({"question_id": [1, 3, 4, 2, 6], "cluster_id": [7, 7, 7, 8, 8]})
    assert labels.score_clusters(members) == {
        "f1": 0.5,
        "precision": 0.5,
        "recall": 0.5,
        "largest": 3,
    }
