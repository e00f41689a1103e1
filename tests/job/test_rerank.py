from datetime import datetime

import pytest

from dedup.job import rerank
from dedup.models.transformer import Reranker
from tests.support import Forum, Site, configure, dedup, example_rows, facts, refusal
from tests.test_compatibility import FIRST

pytestmark = pytest.mark.slow

SINCE = datetime(2024, 1, 25)


@pytest.fixture
def read(monkeypatch):
    """The titles that any reranker has read."""
    titles, encode = [], Reranker.encode

    def counting(reranker, texts, stats):
        titles.extend(text.title for text in texts)
        return encode(reranker, texts, stats)

    monkeypatch.setattr(Reranker, "encode", counting)
    return titles


@pytest.fixture
def daily(new_database):
    """The example's questions, one on each day from the first of January."""
    rows = [row | {"created_at": datetime(2024, 1, row["id"])} for row in example_rows()[:30]]
    return Forum(new_database("sqlite"), rows)


def test_the_reranker_is_remembered_and_reads_each_text_once(daily, tiny_transformer, read):
    daily.run()
    plain = daily.pairs()
    assert daily.run("--reranker", tiny_transformer)["encoded"] == 0
    reranked = daily.pairs()
    assert reranked != plain
    assert len(read) == len(set(read)) > 25
    assert daily.run()["pairs_scored"] == 0

    read.clear()
    configure("match.candidates = 20")
    assert daily.run()["pairs_scored"] > 0
    assert (read, daily.pairs()) == ([], pytest.approx(reranked, abs=2e-4))
    configure("")
    daily.run("--reranker", "none")
    assert daily.pairs() == pytest.approx(plain, abs=2e-4)
    assert daily.sql("SELECT count(*) FROM dedup_reranker_embeddings") == [(0,)]


def test_older_questions_keep_the_small_models_scores(daily, tiny_transformer, read):
    def among(pairs, ids):
        return {pair: score for pair, score in pairs.items() if pair[0] in ids}

    configure("match.candidates = 2")
    daily.run()
    plain, older, newer = daily.pairs(), range(SINCE.day), range(SINCE.day, 31)
    configure(f"[match]\ncandidates = 2\nrerank_since = {SINCE:%Y-%m-%d}")
    assert 0 < daily.run("--reranker", tiny_transformer)["pairs_scored"] <= 4 * len(newer)
    assert among(daily.pairs(), older) == among(plain, older)
    assert among(daily.pairs(), newer) != among(plain, newer)
    assert 0 < len(read) <= 3 * len(newer)

    configure("[match]\ncandidates = 2\nrerank_since = 2024-01-24")
    assert 0 < daily.run()["pairs_scored"] <= 4 * (len(newer) + 1)
    assert among(daily.pairs(), [24]) != among(plain, [24])
    assert among(daily.pairs(), range(24)) == among(plain, range(24))


def test_the_transformer_retrieves_candidates_too(daily, tiny_transformer):
    configure("match.candidates = 1")
    daily.run()
    by_tower = daily.pairs().keys()
    daily.run("--reranker", tiny_transformer)
    assert by_tower < daily.pairs().keys()


def test_short_runs_end_where_one_long_run_does(daily, tiny_transformer, read, monkeypatch):
    monkeypatch.setattr(rerank, "TEXTS_PER_COMMIT", 8)
    configure("match.candidates = 2")
    daily.run()
    plain = daily.pairs()
    daily.run("--reranker", tiny_transformer, "--store", "whole.db")
    read.clear()

    none = daily.run("--reranker", tiny_transformer, "--budget", "0s")["reranking"]
    assert (none["read"], none["left"], none["runs_left"], daily.pairs()) == (0, 30, None, plain)
    first = daily.run("--budget", "0.0001s")["reranking"]
    assert (first["read"], first["runs_left"], read[0]) == (8, 3, example_rows()[29]["title"])
    changed = {new for (new, old), score in daily.pairs().items() if plain.get((new, old)) != score}
    assert 30 in changed
    assert len(changed) <= 30 - first["left"] < 30

    assert "about 2 more nights" in dedup("run", daily.url, "--budget", "0.0001s").stdout
    assert [daily.run("--budget", "0.0001s")["reranking"]["read"] for _ in "12"] == [8, 6]
    assert daily.pairs() == pytest.approx(Site("sqlite:///whole.db").pairs(), abs=2e-4)
    assert len(read) == len(set(read))
    assert daily.run()["reranking"] is None


@pytest.mark.parametrize("settings", ["", "match.rerank_since = 2024-01-25"])
def test_similar_scores_a_text_as_the_next_run_does(daily, tiny_transformer, settings):
    configure(f"match.candidates = 4\n{settings}")
    daily.run("--reranker", tiny_transformer)
    configure("")
    title = "How do I fix a flat tire on my way to work?"

    def similar(limit):
        found = facts("similar", title, "--limit", limit, "--store", daily.url)["matches"]
        return {int(match["id"]): match["score"] for match in found}

    few, many = similar(3), similar(25)
    assert len(many) == 25
    assert few.items() <= many.items()
    configure("match.candidates = 4")
    daily.add({"id": 31, "title": title})
    daily.run()
    stored = {old: score for (new, old), score in daily.pairs().items() if new == 31}
    assert stored == pytest.approx({old: many[old] for old in stored}, abs=2e-4)


def test_a_removed_question_takes_its_embedding_with_it(daily, tiny_transformer):
    daily.run("--reranker", tiny_transformer)
    count = "SELECT count(*) FROM dedup_reranker_embeddings"
    [(before,)] = daily.sql(count)
    daily.delete(9)
    daily.run()
    assert daily.sql(count) == [(before - 1,)]


def test_a_reranker_that_cannot_serve(lite, tiny_transformer):
    assert "no reranker mpnett" in refusal("run", lite.url, "--reranker", "mpnett")
    words = "run", lite.url, "--reranker", tiny_transformer
    assert "--reranker none" in refusal(*words, "--model", FIRST.model("adapted"))
    configure("match.rerank = false")
    assert "match.rerank" in refusal(*words)
    assert lite.tables() == ["questions"]
