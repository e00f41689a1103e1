"""The interface of every model.

A model encodes each text once, as a fixed-size record. Search vectors and pair scores are computed
from records alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import BaseModel, Field
from tokenizers import Tokenizer
from torch import nn

from dedup.models.encoder import Preprocessed, Preprocessor
from dedup.models.info import Adaptation
from dedup.models.quantization import FULL_PRECISION
from dedup.models.towers import Tower
from dedup.records import Text, age_order
from dedup.text.tfidf import CorpusStats


class NetworkConfig(BaseModel):
    """A network's registered name, and the arguments of its constructor."""

    kind: str
    sizes: dict[str, Any]


class ModelConfig(BaseModel):
    """The contents of model.json. Each family adds the shapes of its networks."""

    threshold: float = Field(gt=0, le=1)
    adaptation: Adaptation | None = None


class CandidateLists(NamedTuple):
    """Questions and their candidates, as rows of `records`, and what is known of each pair."""

    records: np.ndarray
    questions: np.ndarray
    candidates: np.ndarray
    exists: np.ndarray
    gap_log_odds: np.ndarray  # see CorpusStats
    transformer_cosines: np.ndarray | None = None
    same_author: np.ndarray | bool = False  # which is not said of unknown authors

    @classmethod
    def of(cls, records: np.ndarray, questions: np.ndarray, candidates: np.ndarray) -> Self:
        """Build lists in which every candidate exists, for posts whose dates are unknown."""
        shape = candidates.shape
        return cls(records, questions, candidates, np.ones(shape, bool), np.zeros(shape))

    def cosines(self, vectors: np.ndarray) -> np.ndarray:
        """Return each question's cosine with each candidate, from the records' unit vectors."""
        own = vectors[self.questions]
        return np.column_stack([np.vecdot(own, vectors[column]) for column in self.candidates.T])


class Model(nn.Module, ABC):
    family: ClassVar[str]
    format: ClassVar[int] = 1  # of its folder
    candidates: ClassVar[int] = 10  # for each question, unless the config says otherwise
    is_quantized: ClassVar[bool] = False  # whether large matrices are saved as int8

    name = ""  # a shipped model's name, or the folder
    fingerprint = ""
    arithmetic = FULL_PRECISION  # of its encoding
    record_dtype: np.dtype

    def __init__(self, config: ModelConfig, prior: CorpusStats) -> None:
        super().__init__()
        self.config = config
        self.prior = prior  # statistics of the training texts, which smooth those of a small forum

    @classmethod
    @abstractmethod
    def from_files(
        cls, manifest: Mapping[str, Any], files: Mapping[str, bytes], prior: CorpusStats
    ) -> Self:
        """Build a saved model. The caller loads its weights."""

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """The files to save besides the config, the prior and the weights."""

    @abstractmethod
    def encode(self, texts: Sequence[Text], stats: CorpusStats) -> np.ndarray:
        """One record for each text, holding all that retrieval and scoring need of it."""

    def preprocessor(self, stats: CorpusStats) -> Preprocessor | None:
        """The part of `encode` that other processes can do, if the model has one."""
        return None

    def encode_preprocessed(self, batch: Preprocessed) -> np.ndarray:
        """Finish the encoding that the preprocessor began."""
        raise NotImplementedError

    def precompute_tower(self, count: int) -> AbstractContextManager[None]:
        """A context that speeds up the encoding of `count` texts, over any number of batches."""
        return nullcontext()

    @abstractmethod
    def vectors(self, records: np.ndarray) -> np.ndarray:
        """The tower's embeddings, at unit length."""

    def score(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For each pair of records, the score of its being a duplicate, from 0 to 1."""
        return torch.from_numpy(self.predict(first, second)[:, 0]).sigmoid().numpy()

    def search_vectors(self, records: np.ndarray) -> np.ndarray:
        """Return the tower's embeddings, with any lexical columns that help retrieval."""
        return self.vectors(records)

    @abstractmethod
    def predict(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return two columns: each pair's duplicate logit, and its TF-IDF cosine."""

    def predict_lists(self, lists: CandidateLists) -> np.ndarray:
        """Do as `predict` for each question's candidates.

        A model may compare a pair with its rivals.
        """
        outputs = np.zeros((*lists.exists.shape, 2), np.float32)
        questions = lists.questions[lists.exists.nonzero()[0]]
        if len(questions):
            sides = questions, lists.candidates[lists.exists]
            outputs[lists.exists] = self.predict(*(lists.records[side] for side in sides))
        return outputs

    @property
    def trainable_tower(self) -> tuple[Tower, Tokenizer] | None:
        """The tower that embeds the posts, if it can be fine-tuned apart from the classifier."""
        return None

    def quantize(self) -> None:
        """Encode in fewer bits from now on, if the model gains by that. A small tower does not."""

    def classify(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Score pairs that come from a labelled file, and not from a search."""
        return self.score(first, second)

    @property
    def classifying_threshold(self) -> float:
        return self.threshold

    @property
    def can_rank(self) -> bool:
        """Whether the order of a question's candidates depends on that question."""
        return True

    @property
    def takes_reranker(self) -> bool:
        """Whether its classifier can read a transformer's cosine."""
        return False

    @property
    def is_english(self) -> bool:
        """Whether the model reads only English."""
        return True

    @property
    def adaptation(self) -> Adaptation | None:
        return self.config.adaptation

    @property
    def is_calibrated(self) -> bool:
        return bool(self.adaptation and self.adaptation.is_calibrated)

    def has_learned_from(self, question_id: str, created_at: datetime | None) -> bool:
        """Whether the question's verdicts may have been in the training data."""
        until = self.adaptation.learned_until if self.adaptation else None
        return until is not None and age_order(question_id, created_at) <= age_order(*until)

    def move(self, device: torch.device) -> Self:
        return self.to(device).eval()

    @property
    def threshold(self) -> float:
        return self.config.threshold

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
