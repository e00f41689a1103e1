"""What the job asks of any model: a record for each text, a vector for each record, and scores."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import nn

from dedup.records import Text, age_order
from dedup.text.lexicon import Lexicon


class Part(BaseModel):
    kind: str
    sizes: dict[str, Any]


class Adaptation(BaseModel):
    """What a model has learned of one forum, besides its networks' weights."""

    base: str  # the model that it started from
    weights: dict[str, float]  # by the name of the clue
    bias: float
    learned_until: tuple[str, datetime | None] | None = None  # the newest question it had labels of
    is_calibrated: bool = False


class Blueprint(BaseModel):
    """What model.json says of a model. Each family adds its own networks' shapes."""

    threshold: float = Field(gt=0, le=1)
    adaptation: Adaptation | None = None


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

    def encoding(self, count: int) -> AbstractContextManager[None]:
        """For encoding so many texts, in however many batches."""
        return nullcontext()

    @abstractmethod
    def vectors(self, records: np.ndarray) -> np.ndarray:
        """The tower's unit vectors."""

    def score(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        """For each pair of records, how likely it is that they ask the same, from 0 to 1."""
        return torch.from_numpy(self.opinions(these, those)[:, 0]).sigmoid().numpy()

    def search_vectors(self, records: np.ndarray) -> np.ndarray:
        """`vectors`, with any further columns that help to find candidates."""
        return self.vectors(records)

    @abstractmethod
    def opinions(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        """For each pair, the logit of its `score` and the cosine of its exact words."""

    def opinions_on(
        self, records: np.ndarray, pairs: np.ndarray, floor: float | None = None
    ) -> np.ndarray:
        """`opinions` on pairs of rows, each a question and one of its candidates.

        Given a floor, a rough one will do for a pair that can neither reach that logit nor be its
        question's best.
        """
        return self.opinions(records[pairs[:, 0]], records[pairs[:, 1]])

    def scoring(self, count: int) -> AbstractContextManager[None]:
        """For scoring so many questions' candidates, in however many batches."""
        return nullcontext()

    def dense_parts(self) -> list[nn.Module]:
        """Those whose linear layers may work in fewer bits."""
        return []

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
    def is_english(self) -> bool:
        """Whether it reads no other language."""
        return True

    @property
    def adaptation(self) -> Adaptation | None:
        return self.blueprint.adaptation

    @property
    def is_calibrated(self) -> bool:
        return bool(self.adaptation and self.adaptation.is_calibrated)

    def has_learned_from(self, question_id: str, created_at: datetime | None) -> bool:
        """Whether the question is old enough for its verdicts to have been among the lessons."""
        until = self.adaptation.learned_until if self.adaptation else None
        return until is not None and age_order(question_id, created_at) <= age_order(*until)

    def move(self, device: torch.device) -> Self:
        return self.to(device).eval()

    @property
    def threshold(self) -> float:
        return self.blueprint.threshold

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
