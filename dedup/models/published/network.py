"""What the published networks have in common."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from dedup.models.published.reader import Vocabulary


class Described(NamedTuple):
    """A batch of questions, with all that can be worked out from each alone."""

    words: torch.Tensor  # text, place
    features: torch.Tensor


class PairNetwork(nn.Module, ABC):
    """A tower, `describe`, and a head, `compare`. A `sheet` is what Reader.read returns."""

    rarity: torch.Tensor  # each word's inverse document frequency
    can_rank = True
    features: np.dtype  # in which one question's features are stored

    def __init__(self, vocabulary: Vocabulary, dimensions: int, tune_vectors: bool) -> None:
        super().__init__()
        blank = torch.zeros(vocabulary.rows, dimensions)
        self.embedding: nn.Embedding = nn.Embedding.from_pretrained(
            blank, freeze=not tune_vectors, sparse=True
        )
        self.register_buffer("rarity", torch.zeros(vocabulary.rows))

    @torch.no_grad()
    def start_from(self, vectors: torch.Tensor, rarity: torch.Tensor) -> None:
        self.embedding.weight.copy_(vectors)
        self.rarity.copy_(rarity)

    @abstractmethod
    def describe(self, sheet: torch.Tensor) -> torch.Tensor:
        """Each text's features."""

    @abstractmethod
    def vectors(self, features: torch.Tensor) -> torch.Tensor:
        """Unit vectors to search by."""

    @abstractmethod
    def compare(self, one: Described, other: Described) -> torch.Tensor:
        """For each pair, the logit of its being a duplicate."""

    def forward(self, one: torch.Tensor, other: torch.Tensor) -> tuple[Described, Described]:
        """Describe the two sheets of a batch of pairs."""
        first, second = self.describe(torch.cat([one, other])).chunk(2)
        return Described(one[..., 0], first), Described(other[..., 0], second)

    def penalty(self) -> torch.Tensor | float:
        """What regularisation adds to the loss."""
        return 0.0

    def pack(self, features: torch.Tensor) -> torch.Tensor:
        """The features as they are stored."""
        return features

    def unpack(self, stored: torch.Tensor) -> torch.Tensor:
        return stored.float()
