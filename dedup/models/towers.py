"""Towers: networks that turn one text into a vector, the same way for both sides of a pair."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from dedup.models.recurrent import Channel, Lstm
from dedup.models.tokens import Tokens


class Reading(NamedTuple):
    """What a tower makes of a batch of texts."""

    vectors: torch.Tensor  # text, dimension: unit length, or zero for a text with no tokens
    filters: torch.Tensor  # text, filter: each one's strongest response
    attention: torch.Tensor  # token: how much it counted


class Tower(nn.Module, ABC):
    """Embeds tokens and pools them. A subclass says how a token is seen in its context."""

    is_tabulated = False

    def __init__(self, vocabulary: int, dimensions: int, filters: int, hidden: int) -> None:
        super().__init__()
        # Not random: training starts from given vectors, and loading should be quick.
        blank = torch.zeros(vocabulary, dimensions)
        self.embedding: nn.Embedding = nn.Embedding.from_pretrained(
            blank, freeze=False, sparse=True
        )
        self.salience = nn.Embedding(vocabulary, 1, sparse=True)
        self.attention = nn.Linear(filters, 1)
        self.head = nn.Sequential(
            nn.Linear(dimensions + 2 * filters, hidden), nn.GELU(), nn.Linear(hidden, dimensions)
        )

    @abstractmethod
    def contextualise(self, words: torch.Tensor, tokens: Tokens) -> torch.Tensor:
        """Each token's filter responses, which may depend on its own text alone.

        The tokens' ids are rows of `words`, which holds each distinct embedding once.
        """

    def tabulated(self) -> AbstractContextManager[None]:
        """Within it, the tower may keep for every word what no context changes."""
        return nullcontext()

    def forward(self, tokens: Tokens) -> Reading:
        if self.is_tabulated:
            words, places, salience = self.embedding.weight, tokens.ids, self.salience(tokens.ids)
        else:
            distinct, places = tokens.ids.unique(return_inverse=True)
            words, salience = self.embedding(distinct), self.salience(distinct)[places]
        states = self.contextualise(words, Tokens(places, tokens.lengths))
        attention = functional.softplus(salience + self.attention(states))[:, 0]

        everyone, starts = torch.arange(len(places), device=places.device), tokens.starts

        def attended(rows: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
            return functional.normalize(
                functional.embedding_bag(
                    rows, values, starts, mode="sum", per_sample_weights=attention
                )
            )

        gist, typical = attended(places, words), attended(everyone, states)
        strongest = tokens.greatest(states)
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

    @contextmanager
    def tabulated(self) -> Iterator[None]:
        with torch.no_grad():
            self._table, self.is_tabulated = self._parts(self.embedding.weight), True
        try:
            yield
        finally:
            self._table, self.is_tabulated = torch.empty(0), False

    def contextualise(self, words: torch.Tensor, tokens: Tokens) -> torch.Tensor:
        # A token, then the one before, the one after, two before...: any window is a prefix.
        steps = [-(n + 1) // 2 if n % 2 else n // 2 for n in range(max(self.windows))]
        offsets = torch.tensor(steps, device=words.device)
        wanted = tokens.positions[:, None] + offsets
        inside = (wanted >= 0) & (wanted < tokens.lengths[tokens.owners][:, None])
        neighbours = torch.arange(len(tokens.ids), device=words.device)[:, None] + offsets
        spans = tokens.ids[neighbours * inside].where(inside, len(words))

        # One bag of parts for each token and window, so that the sums land side by side.
        places = torch.cat([torch.arange(size, device=words.device) for size in self.windows])
        rows = spans[:, places] * len(places) + torch.arange(len(places), device=words.device)
        bags = (places == 0).repeat(len(rows)).nonzero()[:, 0]
        parts = self._table if self.is_tabulated else self._parts(words)
        summed = functional.embedding_bag(rows.flatten(), parts, bags, mode="sum").relu_()
        return summed.view(len(rows), self.attention.in_features)

    def _parts(self, words: torch.Tensor) -> torch.Tensor:
        """A convolution is linear, so a word has its own part at each place in each window."""
        dimensions, kernels, biases = words.shape[1], [], []
        for layer in self.convolutions:
            first, *others = layer.get_parameter("weight").split(dimensions, dim=1)
            bias = layer.get_parameter("bias")
            kernels += [first, *others]
            biases += [bias, *[torch.zeros_like(bias)] * len(others)]
        blank_ended = functional.pad(words * dimensions**0.5, (0, 0, 0, 1))
        parts = functional.linear(blank_ended, torch.cat(kernels), torch.cat(biases))
        return parts.view(-1, len(bias))


class BlstmTower(Tower):
    """An LSTM that reads the text in both directions."""

    def __init__(self, vocabulary: int, dimensions: int, units: int, hidden: int) -> None:
        super().__init__(vocabulary, dimensions, 2 * units, hidden)
        self.lstm = Lstm([dimensions], units, directions=2)

    def contextualise(self, words: torch.Tensor, tokens: Tokens) -> torch.Tensor:
        channel = Channel(words * words.shape[1] ** 0.5, tokens.ids)
        states: torch.Tensor = self.lstm([channel], tokens.lengths)
        return states.flatten(1)


TOWERS: dict[str, type[Tower]] = {"cnn": CnnTower, "blstm": BlstmTower}
