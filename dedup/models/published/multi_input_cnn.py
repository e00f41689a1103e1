"""Yoan Dimitrov's multi-input CNN."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dedup.models.published.convolutions import CHUNKS, Chunking, PooledConvolutions, direction
from dedup.models.published.network import Described, PairNetwork
from dedup.models.published.reader import BLANK, Vocabulary
from dedup.models.published.wording import is_lacking, tf_idf
from dedup.models.tokens import Tokens

KEYWORDS = 3
INPUTS = 3


class MultiInputCnn(PairNetwork):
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
        cosines = INPUTS * len(windows) * (2 + CHUNKS)
        self.shifts = nn.Parameter(torch.ones(2, cosines))  # the paper's λ, for each direction
        self.head = nn.Linear(2 * cosines, 2)
        poolings = 2 if chunks == "filters" else 2 + CHUNKS
        self.features = np.dtype(("u1", (2, len(windows), poolings, filters)))

    @torch.no_grad()
    def start_from(self, vectors: torch.Tensor, rarity: torch.Tensor) -> None:
        super().start_from(vectors, rarity)
        self.fixed_embedding.weight.copy_(vectors)

    def describe(self, sheet: torch.Tensor) -> torch.Tensor:
        words = sheet[..., 0]
        weights, places = tf_idf(words, self.rarity).sort(descending=True, stable=True)
        keywords = _chosen(words.gather(1, places[:, :KEYWORDS]), weights[:, :KEYWORDS] > 0)
        features = [
            self.all_words(self.embedding, _chosen(words, words != BLANK)),
            self.keywords(self.fixed_embedding, keywords),
        ]
        return torch.stack(features, dim=1)

    def vectors(self, features: torch.Tensor) -> torch.Tensor:
        """The max-pooled responses to all the words."""
        return functional.normalize(features[:, 0, :, 0].flatten(1))

    def compare(self, one: Described, other: Described) -> torch.Tensor:
        words = torch.cat([one.words, other.words])
        own = _chosen(words, is_lacking(words, torch.cat([other.words, one.words])))
        mine, theirs = self.own_words(self.embedding, own)[:, None].chunk(2)
        cosines = torch.cat(
            [self._cosines(one.features, other.features), self._cosines(mine, theirs)], dim=1
        )
        # A clamp alone would leave λ without a gradient for good, once a step took it past 1.
        self.shifts.data.clamp_(0, 1)
        classes: torch.Tensor = self.head((cosines[:, None] + self.shifts).flatten(1))
        return classes[:, 1] - classes[:, 0]  # whose sigmoid is the softmax

    def _cosines(self, one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        cosines = (one * other).sum(-1)
        if self.chunks == "filters":
            a, b = (direction(side[..., 0, :].unflatten(-1, (CHUNKS, -1))) for side in (one, other))
            cosines = torch.cat([cosines, (a * b).sum(-1)], dim=-1)
        return cosines.flatten(1)

    def pack(self, features: torch.Tensor) -> torch.Tensor:
        """They lie between 0 and 1, and most are small: a byte holds the root best."""
        return (features.sqrt() * 255).round()

    def unpack(self, stored: torch.Tensor) -> torch.Tensor:
        return stored.float().div_(255).square_()


def _chosen(words: torch.Tensor, wanted: torch.Tensor) -> Tokens:
    return Tokens(words[wanted], wanted.sum(1))
