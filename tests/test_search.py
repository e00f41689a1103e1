from datetime import datetime

import numpy as np
import pytest

from dedup.errors import DedupError
from dedup.matching import catalogue
from dedup.search import InvertedIndex, displaced, engine, nearest_older, older
from tests.support import configure
from tests.toy_forum import toy_forum


@pytest.fixture
def vectors():
    points = np.random.default_rng(0).normal(size=(1500, 16)).astype(np.float32)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


@pytest.mark.parametrize("step", [1, 97])
@pytest.mark.parametrize("window", [3, 700, 2000])
def test_equals_brute_force_among_older_rows(vectors, step, window):
    queries = np.arange(0, len(vectors), step)
    oldest = (queries - window).clip(0)
    cosines, rows = nearest_older(vectors, queries, oldest, 5)
    for query, start, best, found in zip(queries, oldest, cosines, rows, strict=True):
        expected = start + np.argsort(-vectors[start:query] @ vectors[query])[:5]
        assert found[np.isfinite(best)].tolist() == expected.tolist()


def test_displaced_rows_are_those_that_gain_the_arrival(vectors):
    everyone, arrival = np.arange(len(vectors)), 600
    others = np.delete(everyone, arrival)
    before, _ = nearest_older(vectors[others], everyone[:-1], 0 * others, 5)
    reach = np.insert(before[:, -1].clip(-1), arrival, np.inf)
    _, after = nearest_older(vectors, everyone, 0 * everyone, 5)
    gained = np.flatnonzero((after == arrival).any(axis=1))
    assert len(gained)
    assert displaced(vectors, np.array([arrival]), reach).tolist() == gained.tolist()


def test_two_builds_of_faiss_are_refused(vectors, monkeypatch):
    monkeypatch.setattr(engine.metadata, "distributions", lambda name: [name])
    engine.faiss.cache_clear()
    with pytest.raises(DedupError, match="both installed"):
        engine.nearest(vectors, vectors, 1)


def test_the_index_finds_close_older_rows_and_starves_no_early_one(monkeypatch):
    monkeypatch.setattr(older, "FEW", 600)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(3000, 32))[rng.integers(3000, size=6000)]
    vectors = (vectors + rng.normal(0, 0.3, vectors.shape)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = np.arange(len(vectors))
    oldest = (rows - 4000).clip(0)
    exact_cosines, exact = nearest_older(vectors, rows, oldest, 10)
    cosines, found = nearest_older(vectors, rows, oldest, 10, InvertedIndex(vectors))

    assert (found != exact).any()
    np.testing.assert_array_equal(found[:600], exact[:600])
    assert np.isfinite(cosines[10:]).all()
    assert ((found < rows[:, None]) & (found >= oldest[:, None]))[10:].all()
    close = exact_cosines[:, 0] > 0.85
    assert np.mean((found == exact[:, :1]).any(axis=1)[close]) > 0.99


def test_a_large_backfill_is_indexed_and_a_night_is_not(new_database, monkeypatch):
    monkeypatch.setattr(older, "FEW", 100)
    monkeypatch.setattr(catalogue, "LARGE_POOL", 500)
    monkeypatch.setattr(catalogue, "MANY_QUERIES", 100)
    built = []
    monkeypatch.setattr(catalogue, "InvertedIndex", lambda v: built.append(v) or InvertedIndex(v))
    forum, _ = toy_forum(new_database("sqlite"), 1500)
    forum.run()
    indexed = set(forum.queue())
    configure("match.search = 'exact'")
    forum.run()
    exact = set(forum.queue())
    assert len(indexed & exact) > 0.98 * len(exact)
    configure("")
    forum.run()
    forum.add({"id": 2000, "title": "how do i clean a redcat", "created_at": datetime(2030, 1, 1)})
    assert forum.run()["pairs_scored"] == 10
    assert len(built) == 2
