"""`dedup init` writes the transformer that suits a forum, if a run can use it."""

import re
from pathlib import Path

import pytest

from dedup.cli import advice
from dedup.config import load_config
from dedup.errors import InputError
from dedup.models import hub
from dedup.records import Text
from tests.support import configure, dedup, example_rows, write_csv

TITLE = Text("How do I change the brake pads on my old bicycle?")
POST = TITLE._replace(body="They squeal when it rains.")
GERMAN = "Wie wechsle ich die Bremsbeläge meines alten Fahrrads, wenn sie quietschen?"


@pytest.fixture
def fetched(monkeypatch):
    names = []
    monkeypatch.setattr(advice, "EXTRA_MODULES", [])
    monkeypatch.setattr(hub, "fetch", names.append)
    return names


@pytest.mark.parametrize(
    ("text", "questions", "has_gpu", "budget", "said"),
    [
        (POST, 5_000, False, "15m", "one run"),
        (POST, 100_000, False, "15m", "about 4 runs"),
        (POST, 500_000, False, "1h", "about 5 runs"),
        (TITLE, 500_000, False, "15m", "about 4 runs"),
        (POST, 5_000_000, False, "2h", "about 25 runs"),
        (POST, 500_000, True, "15m", "GPU"),
    ],
)
def test_the_budget_follows_the_size_and_the_device(
    text, questions, has_gpu, budget, said, monkeypatch
):
    monkeypatch.setattr(advice.os, "cpu_count", lambda: 2)
    suggestion = advice.suggest([text], questions, has_gpu=has_gpu)
    assert suggestion.settings == {"reranker": "granite", "budget": budget}
    assert said in suggestion.reason


def test_the_reranker_is_downloaded_and_written(lite, fetched):
    dedup("init", lite.url)
    match = load_config().match
    assert (fetched, match.reranker, match.budget) == (["granite"], "granite", 900)


def test_a_forum_in_another_language_gets_a_multilingual_model(fetched):
    dedup("init", write_csv("q.csv", [{"id": n, "title": GERMAN} for n in range(1, 9)]))
    match = load_config().match
    assert "multilingual" in match.model
    assert (fetched, match.reranker) == ([match.model], None)


@pytest.mark.parametrize("obstacle", ["pip install", "cannot be downloaded"])
def test_a_transformer_that_a_run_could_not_use_is_a_comment(lite, obstacle, monkeypatch):
    def offline(_):
        raise InputError("No network.")

    if obstacle != "pip install":
        monkeypatch.setattr(advice, "EXTRA_MODULES", [])
        monkeypatch.setattr(hub, "fetch", offline)
    assert obstacle in dedup("init", lite.url).stdout
    assert load_config().match.reranker is None
    configure(re.sub(r"# (\[match|reranker =|budget =)", r"\1", Path("dedup.toml").read_text()))
    assert load_config().match.reranker == "granite"


def test_a_plain_first_run_says_what_the_reranker_would_add():
    said = [dedup("run", write_csv("q.csv", example_rows())).stdout for _ in range(2)]
    assert ["--reranker granite" in text for text in said] == [True, False]
