"""What the job asks of any model: a record for each text, a vector for each record, and scores."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import nn

from dedup.records import Text
from dedup.text.lexicon import Lexicon


class Part(BaseModel):
    kind: str
    sizes: dict[str, Any]


class Blueprint(BaseModel):
    """What model.json says of a model. Each family adds its own networks' shapes."""

    threshold: float = Field(gt=0, le=1)


class Model(nn.Module, ABC):
    family: ClassVar[str]
    is_quantised: ClassVar[bool] = False  # whether its large matrices are saved as bytes

    name = ""  # a shipped model's name, or the folder
    fingerprint = ""
    record: np.dtype

    def __init__(self, blueprint: Blueprint, prior: Lexicon) -> None:
        super().__init__()
        self.blueprint, self.prior = blueprint, prior

    @classmethod
    @abstractmethod
    def from_files(
        cls, manifest: Mapping[str, Any], files: Mapping[str, bytes], prior: Lexicon
    ) -> Self:
        """The model that was saved, but for its weights."""

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """What must be saved besides the blueprint, the prior and the weights."""

    @abstractmethod
    def encode(self, texts: Sequence[Text], lexicon: Lexicon) -> np.ndarray:
        """One record for each text: all that is ever needed of it again."""

    @abstractmethod
    def vectors(self, records: np.ndarray) -> np.ndarray:
        """Unit vectors to search by."""

    @abstractmethod
    def score(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        """For each pair of records, how likely it is that they ask the same, from 0 to 1."""

    def classify(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        """As `score`, for pairs that come from a labelled file and not from a search."""
        return self.score(these, those)

    @property
    def classifying_threshold(self) -> float:
        return self.threshold

    @property
    def can_rank(self) -> bool:
        """Whether the order of a question's candidates depends on that question."""
        return True

    @property
    def threshold(self) -> float:
        return self.blueprint.threshold

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
