import numpy as np
import pytest
import torch

from dedup.config import MatchConfig, Policy
from dedup.models.bundle import load_model
from dedup.records import Entry, Text
from dedup.retrieval import gpu
from dedup.retrieval.candidates import nearest_older
from dedup.retrieval.corpus import Corpus
from dedup.retrieval.flat import FlatIndex
from dedup.scoring import matcher
from dedup.scoring.matcher import Matcher
from tests.toy_pairs import labelled_pairs


def test_records_kept_on_the_device_give_the_same_scores(monkeypatch):
    monkeypatch.setattr(matcher, "UPLOAD_SIZE", 16)
    pairs = enumerate(labelled_pairs(60, seed=0))
    texts = [Text(pair["text1"], pair["text2"] * (row > 40)) for row, pair in pairs]
    model, rows = load_model("cnn", "cpu"), np.arange(len(texts))
    entries = [Entry(str(row), None, f"{texts.index(texts[row]):032}", "") for row in rows]
    corpus = Corpus.of(entries, model.encode(texts, model.prior), model, Policy())
    matching = Matcher(corpus, model.prior, {}, MatchConfig())
    matching.build_indexes(rows)
    expected = matching.match(rows)

    matching.upload_records()
    monkeypatch.delattr(Corpus, "with_records")
    found = matching.match(rows)
    assert found.is_scored.sum() > 500
    np.testing.assert_array_equal(found.older, expected.older)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)


@pytest.mark.parametrize("rows", [range(2), range(1500), range(900, 1000), range(3, 1500, 97)])
@pytest.mark.parametrize("age_gap", [3, 300, 2000])
def test_search_wholly_on_the_device_agrees_with_faiss(rows, age_gap, monkeypatch):
    monkeypatch.setattr(gpu, "BATCH_SIZE", 400)
    vectors = np.random.default_rng(0).normal(size=(1500, 16)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    queries, index = np.array(rows), gpu.GpuIndex(vectors, torch.device("cpu"))
    oldest = (queries - age_gap).clip(0)
    exact_cosines, exact = nearest_older(vectors, FlatIndex(vectors), queries, oldest, 5)
    cosines, found = index.nearest_older(queries, oldest, 5)
    np.testing.assert_allclose(cosines, exact_cosines, atol=1e-3)
    assert np.mean((found == exact)[np.isfinite(cosines)]) > 0.95
