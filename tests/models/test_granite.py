"""granite's own runtime gives the embeddings of sentence-transformers."""

import os
import pickle
import sys

import numpy as np
import pytest
import torch

from dedup.models import granite, hub, transformer
from dedup.models.transformer import UNRELATED_TEXTS, SentenceEncoder
from tests.support import EXAMPLE_CLUSTERS, fetched

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
# Some are longer than a local layer's window, and the last is longer than granite reads.
TEXTS = ["", "犬が吠える", *UNRELATED_TEXTS, *(" ".join(UNRELATED_TEXTS * n) for n in (1, 4))]


@pytest.fixture(scope="module")
def reference():
    """The network that sentence-transformers loads, and its embeddings."""
    network = SentenceEncoder(fetched("granite"), CPU, None).network
    return network, network.encode(TEXTS, normalize_embeddings=True)


@pytest.fixture(scope="module")
def int8():
    encoder = SentenceEncoder(fetched("granite"), CPU, None)
    assert encoder.quantize() == "int8"
    return encoder


def test_in_32_bits_it_equals_sentence_transformers(reference):
    network, expected = reference
    assert next(network.parameters()).dtype == torch.float32  # the checkpoint is in bf16
    found = SentenceEncoder("granite", CPU, None).encode(TEXTS)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_what_is_noted_of_granite_is_what_would_be_measured(reference):
    network, vectors = reference
    assert transformer._checksum(network, hub.fetch("granite")) == granite.WEIGHTS_SHA256
    cosines = vectors[2:10] @ vectors[2:10].T
    assert cosines[np.triu_indices(8, 1)].mean() == pytest.approx(
        granite.UNRELATED_COSINE, abs=0.05
    )


def test_int8_keeps_the_centred_cosines(reference, int8):
    exact = reference[1]
    ours, theirs = (vectors - exact.mean(0) for vectors in (int8.encode(TEXTS), exact))
    cosines = np.vecdot(ours, theirs) / np.sqrt(np.vecdot(ours, ours) * np.vecdot(theirs, theirs))
    assert 0.99 < cosines.min() < 0.9999


def test_an_embedding_depends_on_neither_its_batch_nor_its_process(int8):
    together, elsewhere = int8.encode(TEXTS), pickle.loads(pickle.dumps(int8))
    np.testing.assert_array_equal(together, [elsewhere.encode([text])[0] for text in TEXTS])
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_granite_reranks_quietly_and_without_sentence_transformers(lite, int8, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert (
        lite.do("run", lite.url, "--reranker", "granite", "--threshold", 0.5, "--quiet").output
        == ""
    )
    groups = lite.groups()
    assert sum(any(cluster <= group for group in groups) for cluster in EXAMPLE_CLUSTERS) >= 6
    night = lite.run()
    assert (night["reranker"], night["arithmetic"], night["pairs_scored"]) == ("granite", "int8", 0)
