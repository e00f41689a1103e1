"""Towers: networks that turn one text into a vector, the same way for both sides of a pair."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from dedup.models.tokens import Tokens


class Reading(NamedTuple):
    """What a tower makes of a batch of texts."""

    vectors: torch.Tensor  # text, dimension: unit length, or zero for a text with no tokens
    filters: torch.Tensor  # text, filter: each one's strongest response
    attention: torch.Tensor  # token: how much it counted


class Tower(nn.Module, ABC):
    """Embeds tokens and pools them. A subclass says how a token is seen in its context."""

    def __init__(self, vocabulary: int, dimensions: int, filters: int, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, dimensions, sparse=True)
        self.salience = nn.Embedding(vocabulary, 1, sparse=True)
        self.attention = nn.Linear(filters, 1)
        self.head = nn.Sequential(
            nn.Linear(dimensions + 2 * filters, hidden), nn.GELU(), nn.Linear(hidden, dimensions)
        )

    @abstractmethod
    def contextualise(self, words: torch.Tensor, tokens: Tokens) -> torch.Tensor:
        """Each token's filter responses, which may depend on its own text alone."""

    def forward(self, tokens: Tokens) -> Reading:
        # Each distinct token is looked up once, which keeps the sparse gradients small.
        distinct, places = tokens.ids.unique(return_inverse=True)
        words = functional.embedding(places, self.embedding(distinct))
        states = self.contextualise(words, tokens)
        salience = self.salience(distinct)[places]
        attention = functional.softplus(salience + self.attention(states))[:, 0]

        everyone, starts = torch.arange(len(words), device=words.device), tokens.starts

        def weighted_sum(values: torch.Tensor) -> torch.Tensor:
            return functional.embedding_bag(
                everyone, values, starts, mode="sum", per_sample_weights=attention
            )

        gist = functional.normalize(weighted_sum(words))
        typical = functional.normalize(weighted_sum(states))
        strongest = functional.embedding_bag(everyone, states, starts, mode="max")
        pooled = torch.cat([gist, typical, functional.normalize(strongest)], dim=1)
        vectors = gist + self.head(pooled * gist.shape[1] ** 0.5) / gist.shape[1] ** 0.5
        vectors = functional.normalize(vectors) * (tokens.lengths > 0)[:, None]
        return Reading(vectors, strongest, attention)


class CnnTower(Tower):
    """Convolutions over windows of a few tokens."""

    def __init__(
        self, vocabulary: int, dimensions: int, windows: Sequence[int], filters: int, hidden: int
    ) -> None:
        super().__init__(vocabulary, dimensions, len(windows) * filters, hidden)
        self.windows = windows
        self.convolutions = nn.ModuleList(nn.Linear(size * dimensions, filters) for size in windows)

    def contextualise(self, words: torch.Tensor, tokens: Tokens) -> torch.Tensor:
        count, dimensions = words.shape
        # A token, then the one before, the one after, two before...: any window is a prefix.
        steps = [-(n + 1) // 2 if n % 2 else n // 2 for n in range(max(self.windows))]
        offsets = torch.tensor(steps, device=words.device)
        wanted = tokens.positions[:, None] + offsets
        inside = (wanted >= 0) & (wanted < tokens.lengths[tokens.owners][:, None])
        neighbours = torch.arange(count, device=words.device)[:, None] + offsets
        blank_ended = functional.pad(words * dimensions**0.5, (0, 0, 0, 1))
        spans = functional.embedding(neighbours.where(inside, count), blank_ended).flatten(1)
        responses = [
            layer(spans[:, : size * dimensions])
            for size, layer in zip(self.windows, self.convolutions, strict=True)
        ]
        return torch.cat(responses, dim=1).relu_()


TOWERS: dict[str, type[Tower]] = {"cnn": CnnTower}
