"""The product on real forums. benchmarks/ measures the larger ones."""

import json
import subprocess
import sys

import pytest

from tests.support import Site, dedup, facts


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
    scorer = [sys.executable, shared / "bench/score.py", folder, "pairs.csv"]
    assert json.loads(subprocess.check_output(scorer))["hit@1"] >= least
