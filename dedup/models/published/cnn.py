"""Yoan Dimitrov's multi-input CNN."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dedup.models.device import padded_matmul
from dedup.models.published.alignment import AlignmentHead
from dedup.models.published.network import (
    PAD,
    EncodedBatch,
    PairNetwork,
    Vocabulary,
    is_unshared,
    tfidf,
)
from dedup.models.tokens import PackedTokens

KEYWORDS = 3
INPUTS = 3

Chunking = Literal["filters", "positions"]
CHUNKS = 4
MOMENTUM = 0.3  # the paper's 0.7, which Keras counts from the other end
EPSILON = 1e-4  # min-pooling leaves many vectors at zero


class _Towers(PairNetwork):
    """Compares two questions' words, their keywords, and the words that each alone has."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        dimensions: int,
        tune_vectors: bool,
        windows: Sequence[int],
        filters: int,
        chunks: Chunking,
        dropout: float,
    ) -> None:
        super().__init__(vocabulary, dimensions, tune_vectors)
        self.chunks = chunks
        self.fixed_embedding: nn.Embedding = nn.Embedding.from_pretrained(
            torch.zeros(vocabulary.rows, dimensions)
        )
        self.all_words, self.keywords, self.own_words = (
            PooledConvolutions(dimensions, windows, filters, chunks, dropout) for _ in range(INPUTS)
        )
        self.cosine_count = INPUTS * len(windows) * (2 + CHUNKS)
        self.vector_size = len(windows) * filters
        poolings = 2 if chunks == "filters" else 2 + CHUNKS
        self.features = np.dtype(("u1", (2, len(windows), poolings, filters)))

    @torch.no_grad()
    def initialize(self, vectors: torch.Tensor, idf: torch.Tensor) -> None:
        super().initialize(vectors, idf)
        self.fixed_embedding.weight.copy_(vectors)

    def encode(self, token_ids: torch.Tensor) -> torch.Tensor:
        words = token_ids[..., 0]
        weights, positions = tfidf(words, self.idf).sort(descending=True, stable=True)
        keywords = _pack(words.gather(1, positions[:, :KEYWORDS]), weights[:, :KEYWORDS] > 0)
        features = [
            self.all_words(self.embedding, _pack(words, words != PAD)),
            self.keywords(self.fixed_embedding, keywords),
        ]
        return torch.stack(features, dim=1)

    def vectors(self, features: torch.Tensor) -> torch.Tensor:
        """The max-pooled responses to all the words."""
        return functional.normalize(features[:, 0, :, 0].flatten(1))

    def cosines(self, one: EncodedBatch, other: EncodedBatch) -> torch.Tensor:
        """For each pair, the cosine of each pooled feature with its counterpart."""
        words = torch.cat([one.words, other.words])
        own = _pack(words, is_unshared(words, torch.cat([other.words, one.words])))
        mine, theirs = self.own_words(self.embedding, own)[:, None].chunk(2)
        return torch.cat(
            [self._cosines(one.features, other.features), self._cosines(mine, theirs)], dim=1
        )

    def _cosines(self, one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        cosines = (one * other).sum(-1)
        if self.chunks == "filters":
            a, b = (
                l2_normalize(side[..., 0, :].unflatten(-1, (CHUNKS, -1))) for side in (one, other)
            )
            cosines = torch.cat([cosines, (a * b).sum(-1)], dim=-1)
        return cosines.flatten(1)

    def pack(self, features: torch.Tensor) -> torch.Tensor:
        """Store each feature's square root in a byte, since most lie near 0 and none is above 1."""
        return (features.sqrt() * 255).round()

    def unpack(self, stored: torch.Tensor) -> torch.Tensor:
        return stored.float().div_(255).square_()


class MultiInputCnn(_Towers):
    """As published: a softmax on the cosines, each plus a trainable λ."""

    def __init__(self, vocabulary: Vocabulary, **sizes: Any) -> None:
        super().__init__(vocabulary, **sizes)
        self.shifts = nn.Parameter(torch.ones(2, self.cosine_count))  # λ, for each direction
        self.head = nn.Linear(2 * self.cosine_count, 2)

    def compare(self, one: EncodedBatch, other: EncodedBatch) -> torch.Tensor:
        # A clamp alone would leave λ without a gradient for good, once a step took it past 1.
        self.shifts.data.clamp_(0, 1)
        shifted = self.cosines(one, other)[:, None] + self.shifts
        with torch.autocast(shifted.device.type, enabled=False):  # λ would round the cosines away
            classes: torch.Tensor = self.head(shifted.flatten(1))
        return classes[:, 1] - classes[:, 0]  # whose sigmoid is the softmax


class AligningCnn(_Towers):
    """The same cosines, under the default head."""

    def __init__(self, vocabulary: Vocabulary, **sizes: Any) -> None:
        super().__init__(vocabulary, **sizes)
        self.head = AlignmentHead(
            sizes["dimensions"], self.vector_size, self.cosine_count, sizes["dropout"]
        )

    def compare(self, one: EncodedBatch, other: EncodedBatch) -> torch.Tensor:
        logits: torch.Tensor = self.head(self, one, other, self.cosines(one, other))
        return logits


def _pack(words: torch.Tensor, mask: torch.Tensor) -> PackedTokens:
    return PackedTokens(words[mask], mask.sum(1))


def l2_normalize(vectors: torch.Tensor) -> torch.Tensor:
    return vectors * (vectors.square().sum(-1, keepdim=True) + EPSILON).rsqrt()


class PooledConvolutions(nn.Module):
    """One input of the CNN: batch norm, convolutions and three kinds of pooling."""

    def __init__(
        self,
        dimensions: int,
        windows: Sequence[int],
        filters: int,
        chunks: Chunking,
        dropout: float,
    ) -> None:
        super().__init__()
        self.chunks, self.dropout = chunks, dropout
        self.norm = nn.BatchNorm1d(dimensions, eps=1e-3, momentum=MOMENTUM)
        self.kernels = nn.ParameterList(torch.empty(size, dimensions, filters) for size in windows)
        self.biases = nn.Parameter(torch.zeros(len(windows), filters))
        for kernel in self.kernels:
            bound = (6 / (len(kernel) * (dimensions + filters))) ** 0.5  # Xavier's
            nn.init.uniform_(kernel, -bound, bound)

    def forward(self, embedding: nn.Embedding, tokens: PackedTokens) -> torch.Tensor:
        """Unit vectors by text, window, pooling and filter.

        The poolings are max, min and, where the positions are chunked, each chunk's max.
        """
        distinct, rows = tokens.ids.unique(return_inverse=True)
        words, tokens = (
            self._batch_norm(embedding(distinct), rows),
            PackedTokens(rows, tokens.lengths),
        )
        pooled = []
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            # A text shorter than the window is padded to fill one.
            counts = (tokens.lengths - len(kernel) + 1).clamp(min=1)
            windows = PackedTokens(torch.arange(int(counts.sum()), device=rows.device), counts)
            pooled.append(self._pool(_convolve(words, tokens, windows, kernel), bias, windows))
        return l2_normalize(torch.stack(pooled, dim=1))

    def _batch_norm(self, words: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """The distinct words, normalized by the statistics of all the tokens."""
        self.norm.train(self.training and len(rows) > 1)
        indices = torch.arange(len(rows), device=rows.device)
        one_of_each = rows.new_zeros(len(words)).scatter_reduce(0, rows, indices, "amax")
        normalized: torch.Tensor = self.norm(words.index_select(0, rows))
        return normalized.index_select(0, one_of_each)

    def _pool(self, sums: torch.Tensor, bias: torch.Tensor, windows: PackedTokens) -> torch.Tensor:
        """ReLU, dropout and pooling. Only the responses that win need a gradient."""
        with torch.no_grad():
            responses = (sums + bias).relu_()
            if self.training:
                # Survivors are not scaled up, since only directions are compared.
                responses.mul_(_random_bytes(responses) >= round(256 * self.dropout))
            best = [_argmax(sign, windows.ids, windows.starts) for sign in (responses, -responses)]
            if self.chunks == "positions":
                quarters = torch.arange(CHUNKS, device=sums.device)
                starts = windows.starts[:, None] + windows.lengths[:, None] * quarters // CHUNKS
                found = _argmax(responses, windows.ids, starts.flatten())
                best += found.unflatten(0, starts.shape).unbind(1)
            indices = torch.stack(best, dim=1).flatten(0, 1)
            is_active = responses.gather(0, indices).sign_()
        return ((sums.gather(0, indices) + bias) * is_active).view(-1, len(best), len(bias))


def _random_bytes(like: torch.Tensor) -> torch.Tensor:
    """Draw random bytes eight at a time, since the draws are most of dropout's cost."""
    draws = torch.empty(like.numel() // 8 + 1, dtype=torch.int64, device=like.device)
    return draws.random_(-(2**63), None).view(torch.uint8)[: like.numel()].view(like.shape)


def _argmax(values: torch.Tensor, rows: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    """For each segment of rows, the row of each column's maximum; an empty segment's first row."""
    max_mode = 2
    found = torch.embedding_bag(values, rows, starts, False, max_mode)[3]
    return found.maximum(starts[:, None])


def _convolve(
    words: torch.Tensor, tokens: PackedTokens, windows: PackedTokens, kernel: torch.Tensor
) -> torch.Tensor:
    """Each window's responses.

    A convolution is linear, so a word's contribution at an offset is computed once for the batch.
    """
    size, text_index = len(kernel), windows.text_index
    wanted = windows.positions[:, None] + torch.arange(size, device=words.device)
    window, offset = (wanted < tokens.lengths[text_index, None]).nonzero().T
    rows = tokens.ids[(tokens.starts[text_index, None] + wanted)[window, offset]]
    parts = padded_matmul(words, kernel.transpose(0, 1).flatten(1)).view(-1, kernel.shape[2])
    starts = torch.searchsorted(window.contiguous(), windows.ids)
    return functional.embedding_bag(rows * size + offset, parts, starts, mode="sum")
