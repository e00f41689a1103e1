import numpy as np
import pytest
import torch

from dedup.retrieval import gpu
from dedup.retrieval.candidates import nearest_older
from dedup.retrieval.flat import FlatIndex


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
