"""The hand-written kernels, against torch's own."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from dedup.models.device import padded_matmul
from dedup.models.lstm import Channel, Lstm
from dedup.models.published.cnn import PooledConvolutions, l2_normalize
from dedup.models.tokens import PackedTokens
from dedup.training.trainer import RowAdam

LENGTHS = torch.tensor([3, 0, 9, 1, 3, 6])


@pytest.fixture
def tokens():
    torch.manual_seed(0)
    return PackedTokens(torch.randint(7, (int(LENGTHS.sum()),)), LENGTHS)


def assert_same_with_gradients(ours, theirs, weights):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)
    probe = torch.randn_like(ours)
    gradients = (torch.autograd.grad((side * probe).sum(), weights) for side in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("directions", [1, 2])
def test_the_lstm_is_torchs(tokens, directions):
    ours, theirs = Lstm([5, 2], 4, directions), nn.LSTM(7, 4, bidirectional=directions == 2)
    tables = [torch.randn(7, width, requires_grad=True) for width in (5, 2)]
    channels = [Channel(tables[0], tokens.ids), Channel(tables[1], tokens.ids.flip(0))]

    halved = torch.tensor([1, 1, 0.5, 1]).repeat_interleave(4)  # our tanh is a stretched sigmoid
    weights = {}
    for side, suffix in enumerate(["l0", "l0_reverse"][:directions]):
        weights[f"weight_ih_{suffix}"] = (ours.entry.chunk(directions, 1)[side] * halved).T
        weights[f"weight_hh_{suffix}"] = (ours.recurrence[side] * halved).T
        weights[f"bias_ih_{suffix}"] = ours.bias[side].flatten() * halved
        weights[f"bias_hh_{suffix}"] = torch.zeros(16)
    texts = torch.cat([table[rows] for table, rows in channels], 1).split(LENGTHS.tolist())
    runs = [torch.func.functional_call(theirs, weights, text) for text in texts if len(text)]

    last = ours.last_states(channels, LENGTHS)
    torch.testing.assert_close(last[LENGTHS > 0], torch.stack([h.sum(0) for _, (h, _) in runs]))
    assert not last[LENGTHS == 0].any()
    expected = torch.cat([states for states, _ in runs])
    found = ours(channels, LENGTHS).flatten(1)
    assert_same_with_gradients(found, expected, [*ours.parameters(), *tables])


@pytest.mark.parametrize("chunks", ["filters", "positions"])
def test_the_convolutions_are_torchs(tokens, chunks):
    embedding, ours = nn.Embedding(7, 5), PooledConvolutions(5, [2, 4], 8, chunks, dropout=0)
    nn.init.normal_(ours.biases)

    def pooled(text, kernel, bias):
        padded = functional.pad(text.T, (0, max(0, len(kernel) - len(text))))
        responses = functional.conv1d(padded, kernel.permute(2, 1, 0), bias).relu()
        poolings = [responses.amax(1), responses.amin(1)]
        if chunks == "positions":
            cuts = [responses.shape[1] * quarter // 4 for quarter in range(5)]
            poolings += [responses[:, a : max(b, a + 1)].amax(1) for a, b in pairwise(cuts)]
        return torch.stack(poolings)

    texts = ours.norm(embedding(tokens.ids)).split(LENGTHS.tolist())
    layers = list(zip(ours.kernels, ours.biases, strict=True))
    expected = torch.stack([torch.stack([pooled(t, *layer) for layer in layers]) for t in texts])
    weights = [*ours.parameters(), embedding.weight]
    assert_same_with_gradients(ours(embedding, tokens), l2_normalize(expected), weights)


def test_a_padded_product_is_the_plain_one():
    torch.manual_seed(0)
    rows, matrix = torch.randn(130, 8), torch.randn(8, 3)
    with torch.autocast("cpu", torch.bfloat16):
        padded = padded_matmul(rows, matrix)
    torch.testing.assert_close(padded, rows @ matrix, atol=0.1, rtol=0)


def test_dropout_silences_its_share_of_the_responses():
    torch.manual_seed(0)
    layer = PooledConvolutions(4, [1], 200, "filters", dropout=0.1)
    nn.init.constant_(layer.biases, 10)
    words = (
        nn.Embedding(100, 4),
        PackedTokens(torch.arange(100), torch.ones(100, dtype=torch.int64)),
    )
    assert (layer(*words) == 0).float().mean() == pytest.approx(0.1, abs=0.01)
    assert layer.eval()(*words).all()


def test_a_rare_word_moves_as_far_as_under_plain_adam():
    moves = []
    for sparse in (True, False):
        table = nn.Embedding.from_pretrained(torch.zeros(2, 3), freeze=False, sparse=sparse)
        optimizer = (
            RowAdam(table.weight, 1e-3) if sparse else torch.optim.Adam(table.parameters(), 1e-3)
        )
        for step in range(1, 1000):
            table(torch.tensor([0, 1] if step % 300 == 0 else [0])).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        moves.append(table.weight.detach().numpy())
    np.testing.assert_allclose(*moves, rtol=0.03)
