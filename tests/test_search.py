import numpy as np
import pytest

from dedup.errors import DedupError
from dedup.search import displaced, engine, nearest_older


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
    engine._faiss.cache_clear()
    with pytest.raises(DedupError, match="both installed"):
        engine.nearest(vectors, vectors, 1)
