"""Jun Ge's multi-channel BLSTM (2018) and its baselines, with a choice of heads."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dedup.models.lstm import GATES, Channel, Lstm
from dedup.models.published.alignment import AlignmentHead
from dedup.models.published.network import (
    LEXICAL_FEATURES,
    PAD,
    EncodedBatch,
    PairNetwork,
    Vocabulary,
    lexical_features,
)

CHANNEL_WIDTH = 30
L2 = 0.01  # Keras's default, which the thesis takes
HIDDEN = 256
CELL_GATE = 2
ORTHOGONAL_GAIN = 1.1  # Keras 1's


class _Towers(PairNetwork):
    reads_padding = False

    def __init__(
        self,
        vocabulary: Vocabulary,
        dimensions: int,
        tune_vectors: bool,
        units: int,
        directions: int,
        towers: int,
    ) -> None:
        super().__init__(vocabulary, dimensions, tune_vectors)
        self.channels = nn.ParameterList(
            torch.empty(rows, CHANNEL_WIDTH).uniform_(-0.05, 0.05)
            for rows in vocabulary.channel_rows
        )
        widths = [dimensions] + [CHANNEL_WIDTH] * len(self.channels)
        self.towers = nn.ModuleList(Lstm(widths, units, directions) for _ in range(towers))
        self.features = np.dtype(("<f4", towers * units))

    def encode(self, token_ids: torch.Tensor) -> torch.Tensor:
        return torch.cat([self._run_tower(token_ids, tower) for tower in self.towers], dim=1)

    def vectors(self, features: torch.Tensor) -> torch.Tensor:
        return functional.normalize(features)

    def _run_tower(self, token_ids: torch.Tensor, tower: nn.Module) -> torch.Tensor:
        assert isinstance(tower, Lstm)
        is_word = (token_ids[..., 0] != PAD) | self.reads_padding
        words, *labels = token_ids[is_word].T
        distinct, rows = words.unique(return_inverse=True)
        channels = [Channel(self.embedding(distinct), rows), *map(Channel, self.channels, labels)]
        return tower.last_states(channels, is_word.sum(1))


class ConcatenatingLstm(_Towers):
    """As published: one sigmoid unit on both vectors, which is f(a) + g(b)."""

    can_rank = False

    def __init__(
        self,
        vocabulary: Vocabulary,
        dimensions: int,
        tune_vectors: bool,
        units: int,
        directions: int,
        tied: bool,
        like_keras: bool = False,
    ) -> None:
        super().__init__(vocabulary, dimensions, tune_vectors, units, directions, 1 if tied else 2)
        self.units = units
        self.head = nn.Linear(2 * units, 1)
        self.reads_padding = like_keras
        if like_keras:
            self._initialize_like_keras()

    @torch.no_grad()
    def _initialize_like_keras(self) -> None:
        """Keras 1 draws each gate's matrices apart, which makes them larger than ours."""
        for tower in self.towers:
            assert isinstance(tower, Lstm)
            entry = tower.entry.view(-1, tower.directions, GATES, self.units)
            recurrence = tower.recurrence.view(tower.directions, self.units, GATES, self.units)
            for direction, gate in np.ndindex(tower.directions, GATES):
                gain = 2 if gate == CELL_GATE else 1  # Lstm computes tanh(x) from sigmoid(2x)
                nn.init.xavier_uniform_(entry[:, direction, gate], gain)
                square = torch.empty(self.units, self.units)
                recurrence[direction, :, gate] = nn.init.orthogonal_(square, ORTHOGONAL_GAIN * gain)
        nn.init.xavier_uniform_(self.head.weight)
        self.head.bias.zero_()

    def forward(self, one: torch.Tensor, other: torch.Tensor) -> tuple[EncodedBatch, EncodedBatch]:
        if len(self.towers) == 1:
            return super().forward(one, other)
        # Each side needs only its own tower.
        first, second = map(self._run_tower, (one, other), self.towers)
        return EncodedBatch(one[..., 0], first), EncodedBatch(other[..., 0], second)

    def compare(self, one: EncodedBatch, other: EncodedBatch) -> torch.Tensor:
        both = torch.cat([one.features[:, : self.units], other.features[:, -self.units :]], dim=1)
        logits: torch.Tensor = self.head(both)
        return logits[:, 0]

    def penalty(self) -> torch.Tensor:
        return L2 * self.head.weight.square().sum()


class ComparingLstm(_Towers):
    """The default of release 0.1.0, whose folders must still load: a head without alignment."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        dimensions: int,
        tune_vectors: bool,
        units: int,
        directions: int,
        dropout: float,
    ) -> None:
        super().__init__(vocabulary, dimensions, tune_vectors, units, directions, 1)
        self.head = nn.Sequential(
            nn.Linear(2 * units + 1 + LEXICAL_FEATURES, HIDDEN),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(HIDDEN, 1),
        )

    def compare(self, one: EncodedBatch, other: EncodedBatch) -> torch.Tensor:
        a, b = one.features, other.features
        cosine = (self.vectors(a) * self.vectors(b)).sum(1, keepdim=True)
        summary = torch.cat([cosine, lexical_features(one.words, other.words, self.idf)], dim=1)
        logits: torch.Tensor = self.head(torch.cat([(a - b).abs(), a * b, 4 * summary - 2], dim=1))
        return logits[:, 0]


class AligningLstm(_Towers):
    """The same tower, under the default head."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        dimensions: int,
        tune_vectors: bool,
        units: int,
        directions: int,
        dropout: float,
    ) -> None:
        super().__init__(vocabulary, dimensions, tune_vectors, units, directions, 1)
        self.head = AlignmentHead(dimensions, units, 1, dropout)

    def compare(self, one: EncodedBatch, other: EncodedBatch) -> torch.Tensor:
        cosine = (self.vectors(one.features) * self.vectors(other.features)).sum(1, keepdim=True)
        logits: torch.Tensor = self.head(self, one, other, cosine)
        return logits
