from datetime import datetime

import pytest

from dedup.models.transformer import Reranker
from tests.support import Forum, configure, example_rows, refusal
from tests.test_compatibility import RELEASE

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
    configure("match.candidates = 39")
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
    assert 0 < daily.run("--reranker", tiny_transformer)["pairs_scored"] <= 2 * len(newer)
    assert among(daily.pairs(), older) == among(plain, older)
    assert among(daily.pairs(), newer) != among(plain, newer)
    assert 0 < len(read) <= 3 * len(newer)

    configure("[match]\ncandidates = 2\nrerank_since = 2024-01-24")
    assert daily.run()["pairs_scored"] == 2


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
    assert "--reranker none" in refusal(*words, "--model", RELEASE / "models/adapted")
    configure("match.rerank = false")
    assert "match.rerank" in refusal(*words)
    assert lite.tables() == ["questions"]
