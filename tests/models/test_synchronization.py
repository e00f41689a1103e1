"""How often the host would wait for a GPU, counted on torch's meta device.

Meta tensors have no values, so an operation that the host needs values for, such as `unique`,
`nonzero` or `item`, raises an error there. That leaves the blocking copies to count.
"""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from dedup.models import encoder
from dedup.models.base import CandidateLists
from dedup.models.bundle import load_model
from dedup.models.towers import BlstmTower
from dedup.records import Text
from dedup.retrieval import gpu

META = torch.device("meta")
TEXTS = [
    Text("How do I clean a pot?", "It is burnt. I tried soap."),
    Text("Wie flicke ich einen Platten am Fahrrad?", "Der Reifen verliert ständig Luft."),
    Text("PDF to Word"),
] * 10


class Waits(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, arguments=(), named=None):
        named = named or {}
        if function in (torch.tensor, torch.as_tensor):
            self.count += named.get("device") == META
        if function not in (torch.Tensor.to, torch.Tensor.cpu):
            return function(*arguments, **named)
        source, *target = arguments
        is_download = source.is_meta and (function is torch.Tensor.cpu or "cpu" in map(str, target))
        if is_download:
            result = torch.zeros(source.shape, dtype=source.dtype)
        else:
            result = function(*arguments, **named)
        self.count += result.device != source.device and not named.get("non_blocking")
        return result


def test_the_count_sees_each_kind_of_wait():
    with Waits() as waits:
        values = torch.ones(3).to(META) + torch.tensor([1, 2, 3], device=META)
        values.cpu()
        values.to("cpu", non_blocking=True)
    assert waits.count == 3
    for read in (values.unique, values.nonzero, values.sum().item):
        with pytest.raises((RuntimeError, NotImplementedError)):
            read()


@pytest.mark.parametrize("name", ["cnn", "blstm"])
@pytest.mark.parametrize("forum_size", [1, 10**6])
def test_encoding_a_batch_waits_once(name, forum_size, monkeypatch):
    monkeypatch.setattr(encoder, "TOKENS_PER_BATCH", 100)
    model = load_model("cnn", "cpu")
    if name == "blstm":
        model.encoder.tower = BlstmTower(*model.encoder.tower.embedding.weight.shape, 8, 16)
    model.move(META)
    with model.precompute_tower(forum_size), Waits() as waits:
        model.encode(TEXTS, model.prior)
    assert waits.count == 1


def test_scoring_a_batch_waits_once():
    model = load_model("cnn", "cpu")
    records, rows = model.encode(TEXTS, model.prior), np.arange(1000) % len(TEXTS)
    lists = CandidateLists.of(records, rows, np.tile(np.arange(20), (len(rows), 1)))
    model.move(META)
    with Waits() as waits:
        assert model.predict_lists(lists).shape == (1000, 20, 2)
    assert waits.count == 1


def test_searching_for_a_batch_waits_once(monkeypatch):
    monkeypatch.setattr(gpu, "BATCH_SIZE", 400)
    vectors = np.ones((3000, 8), np.float32)
    index = gpu.GpuIndex(vectors, META)
    with Waits() as waits:
        index.nearest(vectors[2000:], range(500, 2000), 20)
    assert waits.count == 1
