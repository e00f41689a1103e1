"""A tower and a pair classifier, as the job uses them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, Field
from tokenizers import Tokenizer
from torch import nn

from dedup.models.classifiers import CLASSIFIERS, Side
from dedup.models.encoder import Encoder
from dedup.models.towers import TOWERS
from dedup.records import Text
from dedup.text.lexicon import Lexicon

PAIRS_AT_ONCE = 2048


class Part(BaseModel):
    kind: str
    sizes: dict[str, Any]


class Blueprint(BaseModel):
    tower: Part
    classifier: Part
    threshold: float = Field(gt=0, le=1)


class Model(nn.Module):
    name = ""  # a shipped model's name, or the folder
    fingerprint = ""

    def __init__(self, blueprint: Blueprint, tokenizer: Tokenizer, prior: Lexicon) -> None:
        super().__init__()
        self.blueprint, self.threshold, self.prior = blueprint, blueprint.threshold, prior
        tower = TOWERS[blueprint.tower.kind](**blueprint.tower.sizes)
        self.encoder = Encoder(tower, tokenizer, prior)
        self.classifier = CLASSIFIERS[blueprint.classifier.kind](**blueprint.classifier.sizes)
        self.record = self.encoder.record

    @property
    def words(self) -> torch.Tensor:
        return self.encoder.tower.embedding.weight.detach()

    @property
    def device(self) -> torch.device:
        return self.words.device

    def encode(self, texts: Sequence[Text], lexicon: Lexicon) -> np.ndarray:
        """One record for each text: all that is ever needed of it again."""
        return self.encoder.encode(texts, lexicon)

    def vectors(self, records: np.ndarray) -> np.ndarray:
        """Unit vectors to search by."""
        vectors = records["vector"].astype(np.float32)
        vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1)[:, None]
        return vectors

    @torch.inference_mode()
    def score(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        """For each pair of records, how likely it is that they ask the same, from 0 to 1."""
        scores = np.empty(len(these), np.float32)
        # Pairs of like length share a batch, which is then cut to that length.
        tokens, terms = (
            np.maximum(*(np.count_nonzero(side[field], axis=1) for side in (these, those)))
            for field in ("attention", "uses")
        )
        order = np.lexsort((terms, tokens))
        for start in range(0, len(order), PAIRS_AT_ONCE):
            rows = order[start : start + PAIRS_AT_ONCE]
            sides = Side.of(these[rows], self.device), Side.of(those[rows], self.device)
            scores[rows] = self.classifier(*sides, self.words).sigmoid().cpu().numpy()
        return scores
