"""Pair classifiers: networks that compare two encoded questions, in either order alike."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dedup.models.encoder import FILTER_GROUPS, TITLE_TERMS

KEYWORDS = 3
RARE = 0.85
TINY = 1e-6


class Side(NamedTuple):
    """One question of each pair in a batch: the encoder's records, as tensors."""

    vector: torch.Tensor
    filters: torch.Tensor
    tokens: torch.Tensor
    attention: torch.Tensor
    terms: torch.Tensor
    rarity: torch.Tensor
    uses: torch.Tensor
    title_terms: torch.Tensor

    @classmethod
    def of(cls, records: np.ndarray, device: torch.device) -> Self:
        def field(name: str, kind: torch.dtype, width: int | None = None) -> torch.Tensor:
            values = records[name] if width is None else records[name][:, :width]
            return torch.from_numpy(values.copy()).to(device, kind)

        # The columns that are empty for the whole batch are left out.
        tokens = max(2, int(records["attention"].any(axis=0).sum()))
        terms = max(1, int(records["uses"].any(axis=0).sum()))
        return cls(
            functional.normalize(field("vector", torch.float32)),
            functional.normalize(field("filters", torch.float32), dim=2),
            field("tokens", torch.int64, tokens),
            functional.normalize(field("attention", torch.float32, tokens), p=1),
            field("terms", torch.int32, terms),
            field("rarity", torch.float32, terms) / 255,
            field("uses", torch.float32, terms),
            field("title_terms", torch.int64),
        )


class PairClassifier(nn.Module, ABC):
    @abstractmethod
    def forward(self, one: Side, other: Side, words: torch.Tensor) -> torch.Tensor:
        """For each pair, the logits of one or more opinions. `words` is the tower's embedding."""

    def logit(self, one: Side, other: Side, words: torch.Tensor) -> torch.Tensor:
        opinions: torch.Tensor = self(one, other, words)
        return opinions.mean(1)


def _perceptron(inputs: int, hidden: int) -> nn.Module:
    layers = nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, hidden), nn.GELU()
    return nn.Sequential(*layers, nn.Linear(hidden, 1))


def _in_no_order(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return torch.cat([torch.minimum(one, other), torch.maximum(one, other)], dim=1)


class ComparingClassifier(PairClassifier):
    """Two opinions: a broad one on the whole posts, and a close reading of the two titles."""

    def __init__(self, dimensions: int, width: int, hidden: int) -> None:
        super().__init__()
        self.width = width
        self.project = nn.Linear(dimensions, 2 * width)
        self.broad = _perceptron(3, 16)
        self.close = _perceptron(3 + FILTER_GROUPS + 2 * (7 + 5 + 2 * width), hidden)

    def forward(self, one: Side, other: Side, words: torch.Tensor) -> torch.Tensor:
        same = one.terms[:, :, None] == other.terms[:, None, :]
        broad = torch.stack(
            [
                (one.vector * other.vector).sum(1),
                (_tf_idf(one)[:, :, None] * same * _tf_idf(other)[:, None, :]).sum((1, 2)),
                torch.minimum(_only_numbers(one, same.any(2)), _only_numbers(other, same.any(1))),
            ],
            dim=1,
        )
        exact = _in_no_order(_exact(one, same), _exact(other, same.mT))
        filters = (one.filters * other.filters).sum(2)
        close = torch.cat([broad, filters, exact, self._aligned(one, other, words)], dim=1)
        return torch.cat([self.broad(4 * broad - 2), self.close(4 * close - 2)], dim=1)

    def _aligned(self, one: Side, other: Side, words: torch.Tensor) -> torch.Tensor:
        """Match each token with its nearest in the other title, and sum up those that lack one."""
        both = torch.cat([one.tokens, other.tokens], dim=1)
        distinct, places = both.unique(return_inverse=True)
        keys, meanings = self.project(words[distinct] * words.shape[1] ** 0.5).chunk(2, dim=1)
        keys, meanings = functional.normalize(keys), meanings.sigmoid()
        mine, theirs = places.split([one.tokens.shape[1], other.tokens.shape[1]], dim=1)
        likeness = functional.embedding(mine, keys) @ functional.embedding(theirs, keys).mT
        likeness = likeness.relu() * ((one.attention[:, :, None] * other.attention[:, None, :]) > 0)
        phrases = likeness[:, 1:, 1:] * likeness[:, :-1, :-1]

        def summarise(side: Side, tokens: torch.Tensor, towards: int) -> torch.Tensor:
            nearest, weights = likeness.max(towards).values, side.attention
            lacked = weights * (1 - nearest)
            numbers = [
                lacked.sum(1),
                lacked.max(1).values,
                (weights * nearest**4).sum(1),
                (weights[:, 1:] * phrases.max(towards).values).sum(1),
                weights.square().sum(1),
            ]
            sums = torch.stack([lacked, weights], dim=1) @ functional.embedding(tokens, meanings)
            return torch.cat([torch.stack(numbers, dim=1), sums.flatten(1)], dim=1)

        return _in_no_order(summarise(one, mine, 2), summarise(other, theirs, 1))


def _tf_idf(side: Side) -> torch.Tensor:
    return functional.normalize(side.rarity * (1 + side.uses.clamp(min=1).log()))


def _only_numbers(side: Side, shared: torch.Tensor) -> torch.Tensor:
    """How much of what the other post lacks is versions, dates and error codes."""
    lacked = side.rarity * ~shared
    return (lacked * (side.terms & 1)).sum(1) / (lacked.sum(1) + TINY)


def _exact(side: Side, same: torch.Tensor) -> torch.Tensor:
    """Which of a title's words, keywords, rare words and numbers the other post has."""
    shared = same[:, :TITLE_TERMS].any(2)
    places = torch.arange(shared.shape[1], device=shared.device)
    rarity = side.rarity[:, :TITLE_TERMS] * (places < side.title_terms[:, None])
    found, lacked = rarity * shared, rarity * ~shared
    numbers = [
        found.sum(1) / (rarity.sum(1) + TINY),
        found[:, :KEYWORDS].sum(1) / (rarity[:, :KEYWORDS].sum(1) + TINY),
        found.max(1).values,
        lacked.max(1).values,
        (found > RARE).sum(1).tanh(),
        (lacked > RARE).sum(1).tanh(),
        (lacked * (side.terms[:, :TITLE_TERMS] & 1)).max(1).values,
    ]
    return torch.stack(numbers, dim=1)


CLASSIFIERS: dict[str, type[PairClassifier]] = {"comparing": ComparingClassifier}
