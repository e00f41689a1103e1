"""The GPU's results against the processor's. With --noconftest, it needs no FAISS or SQL."""

import warnings
from importlib import metadata

import numpy as np
import pytest
import torch

from benchmarks.random_minilm import save_random_minilm
from dedup.config import MatchConfig, Policy
from dedup.executors import encoding, local
from dedup.executors.local import LocalExecutor
from dedup.io.batches import sliced
from dedup.models.base import CandidateLists
from dedup.models.bundle import load_model
from dedup.models.device import halve_on_oom
from dedup.models.transformer import SentenceEncoder
from dedup.records import Entry, Text
from dedup.retrieval import gpu
from dedup.retrieval.candidates import nearest_older
from dedup.retrieval.corpus import Corpus
from dedup.retrieval.gpu import GpuIndex
from dedup.retrieval.retriever import Partition
from dedup.scoring.matcher import Matcher
from dedup.text.tfidf import CorpusStats
from tests.toy_pairs import labelled_pairs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
CUDA = torch.device("cuda")
TEXTS = [Text(pair["text1"], pair["text2"] * pair["label"]) for pair in labelled_pairs(40, seed=0)]
STATS = CorpusStats.fit(TEXTS)


class TorchSearch:
    """An index factory that needs no FAISS on the processor either."""

    def __init__(self, device):
        self.device = device

    def build(self, name, lazy, keys, candidates):
        vectors = lazy.to_array()
        return Partition(lazy.rows, vectors, GpuIndex(vectors, self.device))


def all_scores(model):
    records = model.encode(TEXTS, STATS)
    rows, columns = np.tril_indices(len(TEXTS))
    return model.score(records[rows], records[columns])


@pytest.mark.parametrize("name", ["cnn", "blstm"])
def test_scores(name):
    expected, model = all_scores(load_model(name, "cpu")), load_model(name, "cuda")
    np.testing.assert_allclose(all_scores(model), expected, atol=0.01)


@pytest.mark.parametrize("in_processes", [False, True])
def test_batches_on_several_streams(in_processes, monkeypatch):
    monkeypatch.setattr(local, "MIN_BYTES_FOR_PROCESSES", 0)
    monkeypatch.setattr(encoding, "MIN_TEXTS_FOR_PROCESSES", 0 if in_processes else 10**6)
    model, batches = load_model("cnn", "cuda"), sliced(TEXTS * 20, 16)
    expected = model.vectors(load_model("cnn", "cpu").encode(TEXTS * 20, STATS))
    with model.precompute_tower(10**6):
        parts = list(encoding.encode_batches(LocalExecutor(), model, STATS, batches, len(expected)))
    found = model.vectors(np.concatenate(parts))
    assert (found * expected).sum(1).min() > 0.999


@pytest.mark.parametrize("by", ["torch", "faiss-gpu"])
def test_search(by, monkeypatch):
    if by == "torch":
        monkeypatch.setattr(gpu, "_faiss_resources", lambda: None)
    elif not any(metadata.distributions(name=by)):
        pytest.skip("faiss-gpu is not installed")
    vectors = np.random.default_rng(0).normal(size=(3000, 64)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows, index = np.arange(5, len(vectors)), GpuIndex(vectors, CUDA)
    every = np.where(np.arange(len(vectors)) < rows[:, None], vectors[rows] @ vectors.T, -1)
    cosines, found = nearest_older(vectors, index, rows, 0 * rows, 5)
    assert bool(gpu._faiss_resources()) == (by != "torch")
    np.testing.assert_allclose(cosines, -np.sort(-every)[:, :5], atol=1e-3)
    np.testing.assert_allclose(cosines, np.take_along_axis(every, found, axis=1), atol=1e-3)


def test_matching_on_the_card():
    def best_scores(device):
        model, rows = load_model("cnn", device), np.arange(len(TEXTS))
        entries = [Entry(str(row), None, f"{TEXTS.index(TEXTS[row]):032}", "") for row in rows]
        corpus = Corpus.of(entries, model.encode(TEXTS, STATS), model, Policy())
        matcher = Matcher(corpus, STATS, {}, MatchConfig())
        corpus.tower.factory = TorchSearch(model.device)
        matcher.build_indexes(rows)
        return matcher.match(rows).scores.max(1)

    np.testing.assert_allclose(best_scores("cuda"), best_scores("cpu"), atol=0.02)


def test_encoding_and_scoring_each_wait_once():
    model, rows = load_model("cnn", "cuda"), np.arange(len(TEXTS))

    def work():
        model.predict_lists(CandidateLists.of(model.encode(TEXTS, STATS), rows, rows[:, None]))

    work()  # the first call sets up CUDA's libraries
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            work()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    waits = [f"{w.filename}:{w.lineno}" for w in caught if "synchronizing" in str(w.message)]
    assert len(waits) == 2, waits


def test_a_transformer_in_half_precision(tmp_path):
    pytest.importorskip("sentence_transformers")
    folder, titles = save_random_minilm(str(tmp_path)), [text.title for text in TEXTS]
    expected = SentenceEncoder(folder, torch.device("cpu"), None).encode(titles)
    encoder = SentenceEncoder(folder, CUDA, None)
    assert encoder.quantize() == "fp16"
    np.testing.assert_allclose(encoder.encode(titles), expected, atol=2e-3)


def test_a_batch_too_large_for_the_card_is_halved():
    share = torch.cuda.get_device_properties(CUDA).total_memory // 3

    def work(batch):
        torch.empty(share * len(batch), dtype=torch.uint8, device=CUDA)
        return batch

    assert halve_on_oom(work, np.concatenate, np.arange(4)).tolist() == [0, 1, 2, 3]
    torch.cuda.empty_cache()
