import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from dedup.errors import DedupError
from dedup.retrieval import flat, gpu, ivfpq
from dedup.retrieval.candidates import nearest_older, similarity_to_older
from dedup.retrieval.flat import FlatIndex
from dedup.retrieval.gpu import GpuIndex
from dedup.retrieval.ivfpq import IvfPqIndex
from dedup.retrieval.vectors import QuantizedVectors, RecordCache


def unit(points):
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


@pytest.fixture
def vectors():
    return unit(np.random.default_rng(0).normal(size=(1500, 16)))


@pytest.fixture
def clumps(monkeypatch):
    """Vectors of which most have a close neighbour, and enough of them to need the index."""
    monkeypatch.setattr(ivfpq, "MAX_EXACT_ROWS", 600)
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(3000, 32))[rng.integers(3000, size=6000)]
    return unit(centres + rng.normal(0, 0.3, centres.shape))


@pytest.mark.parametrize("step", [1, 97])
@pytest.mark.parametrize("window", [3, 700, 2000])
def test_equals_brute_force_among_older_rows(vectors, step, window):
    queries = np.arange(0, len(vectors), step)
    oldest = (queries - window).clip(0)
    cosines, rows = nearest_older(vectors, FlatIndex(vectors), queries, oldest, 5)
    for query, start, best, found in zip(queries, oldest, cosines, rows, strict=True):
        expected = start + np.argsort(-vectors[start:query] @ vectors[query])[:5]
        assert found[np.isfinite(best)].tolist() == expected.tolist()


def test_the_rows_within_an_arrivals_reach_are_those_that_gain_it(vectors):
    everyone, arrival = np.arange(len(vectors)), 600
    others, index = np.delete(vectors, arrival, axis=0), FlatIndex(vectors)
    before, _ = nearest_older(others, FlatIndex(others), everyone[:-1], 0 * everyone[:-1], 5)
    kth_similarity = np.insert(before[:, -1].clip(-1), arrival, np.inf)
    _, after = nearest_older(vectors, index, everyone, 0 * everyone, 5)
    gained = (after == arrival).any(axis=1)
    assert gained.any()
    similarity = similarity_to_older(vectors, index, vectors[[arrival]], np.array([arrival + 1]))
    np.testing.assert_array_equal(similarity > kth_similarity, gained)


def test_two_builds_of_faiss_are_refused(vectors, monkeypatch):
    monkeypatch.setattr(flat.metadata, "distributions", lambda name: [name])
    flat.faiss.cache_clear()
    with pytest.raises(DedupError, match="both installed"):
        FlatIndex(vectors)


def test_compact_vectors_pad_narrow_parts_and_lose_little(vectors):
    compact = QuantizedVectors([vectors[:100, :8], vectors[100:]], len(vectors))
    vectors[:100, 8:] = 0
    np.testing.assert_allclose(compact[:], vectors, atol=0.004)


def test_the_index_finds_close_older_rows_and_starves_no_early_one(clumps):
    rows = np.arange(len(clumps))
    oldest = (rows - 4000).clip(0)
    exact_cosines, exact = nearest_older(clumps, FlatIndex(clumps), rows, oldest, 10)
    cosines, found = nearest_older(clumps, IvfPqIndex.build(clumps), rows, oldest, 10)

    assert (found != exact).any()
    np.testing.assert_array_equal(found[:600], exact[:600])
    assert np.isfinite(cosines[10:]).all()
    assert ((found < rows[:, None]) & (found >= oldest[:, None]))[10:].all()
    close = exact_cosines[:, 0] > 0.85
    assert np.mean((found == exact[:, :1]).any(axis=1)[close]) > 0.99


def test_the_index_searches_alike_once_faiss_takes_tensors(clumps):
    """The GPU search imports torch_utils, which patches every index class for good."""
    np.save("vectors.npy", clumps)
    script = """if True:
        import numpy as np
        from dedup.retrieval import ivfpq
        ivfpq.MAX_EXACT_ROWS, vectors = 600, np.load("vectors.npy")
        def search():
            built = ivfpq.IvfPqIndex.build(vectors)
            keys = np.arange(len(vectors))
            restored = ivfpq.IvfPqIndex.restore(vectors, keys, built.state(keys))
            return restored.nearest(vectors[-200:], range(1000, 4000), 5)[1]
        before = search()
        import faiss.contrib.torch_utils
        after = search()
        assert (before == after).all() and after.min() >= 1000 and after.max() < 4000
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_query_whose_lists_hold_too_few_still_gets_distinct_candidates(clumps):
    cosines, found = IvfPqIndex.build(clumps).nearest(clumps[-20:], range(700), 400)
    assert np.isfinite(cosines).all()
    assert all(len(set(line)) == 400 and max(line) < 700 for line in found.tolist())


@pytest.mark.parametrize("change", ["none", "appended", "last removed", "shuffled", "halved"])
def test_a_saved_index_follows_its_vectors(clumps, change):
    before = np.arange(5000)
    keys = {
        "none": before,
        "appended": np.arange(6000),
        "last removed": before[:-100],
        "shuffled": np.random.default_rng(1).permutation(6000)[:4500],
        "halved": before[::2],
    }[change]
    saved = IvfPqIndex.build(clumps[before]).state(before)
    for night in (keys, np.append(keys[10:], before[:10] + 6000)):
        now = clumps[night % 6000] * np.where(night < 6000, 1, -1).astype(np.float32)[:, None]
        resumed = IvfPqIndex.restore(now, night, saved)
        _, found = resumed.nearest(now, range(len(now)), 5)
        np.testing.assert_array_equal(found[:, 0], np.arange(len(now)))
        assert all(len(set(line)) == 5 for line in found.tolist())
        saved = resumed.state(night)
        assert flat.faiss().deserialize_index(saved["index"]).ntotal <= 1.5 * len(night)


@pytest.mark.parametrize("age_gap", [3, 1000])
def test_the_search_for_gpus_agrees_with_faiss_on_the_processor(vectors, age_gap, monkeypatch):
    monkeypatch.setattr(gpu, "BATCH_SIZE", 400)
    rows = np.arange(len(vectors))
    oldest, index = (rows - age_gap).clip(0), GpuIndex(vectors, torch.device("cpu"))
    exact_cosines, exact = nearest_older(vectors, FlatIndex(vectors), rows, oldest, 5)
    cosines, found = nearest_older(vectors, index, rows, oldest, 5)
    np.testing.assert_allclose(cosines, exact_cosines, atol=1e-3)
    assert np.mean((found == exact)[np.isfinite(cosines)]) > 0.99


def test_compact_vectors_are_compared_as_their_floats_are(vectors):
    compact, rows = QuantizedVectors([vectors], len(vectors)), np.arange(12).reshape(3, 4)
    expected = np.einsum("qd,qrd->qr", vectors[:3], compact[rows.ravel()].reshape(3, 4, -1))
    np.testing.assert_allclose(compact.compare(vectors[:3], rows), expected, atol=1e-6)


def test_records_come_back_whole_and_their_empty_columns_take_no_memory():
    records = np.zeros(3000, [("title", "i1", 100), ("body", "i1", 900), ("last", "<i2")])
    records["title"] = np.random.default_rng(0).integers(-127, 127, (3000, 100))
    records["last"][-1] = 7

    def load(rows):
        return ((some, records[rows[some]]) for some in np.array_split(np.arange(len(rows)), 3))

    cache = RecordCache(len(records), records.dtype, load)
    for rows in (np.array([5, 2, 5]), np.arange(3000)[::-1]):
        np.testing.assert_array_equal(cache[rows], records[rows])
        assert cache.is_complete == (len(rows) == 3000)
    assert len(pickle.dumps(cache)) < records.nbytes / 5
