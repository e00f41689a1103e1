"""A tower that learned from a teacher, and its pair classifier."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from tokenizers import Tokenizer

from dedup.models.classifiers import CLASSIFIERS, Side
from dedup.models.encoder import Encoder
from dedup.models.exact_words import sketch
from dedup.models.model import Blueprint, Model, Part
from dedup.models.towers import TOWERS
from dedup.records import Text
from dedup.text.lexicon import Lexicon

PAIRS_AT_ONCE = 2048
TOKENIZER = "tokenizer.json"


class DistilledBlueprint(Blueprint):
    tower: Part
    classifier: Part


class DistilledModel(Model):
    family = "distilled"
    is_quantised = True

    def __init__(self, blueprint: DistilledBlueprint, tokenizer: Tokenizer, prior: Lexicon) -> None:
        super().__init__(blueprint, prior)
        tower = TOWERS[blueprint.tower.kind](**blueprint.tower.sizes)
        self.encoder = Encoder(tower, tokenizer, prior)
        self.classifier = CLASSIFIERS[blueprint.classifier.kind](**blueprint.classifier.sizes)
        self.record = self.encoder.record

    @classmethod
    def from_files(
        cls, manifest: Mapping[str, Any], files: Mapping[str, bytes], prior: Lexicon
    ) -> Self:
        return cls(DistilledBlueprint(**manifest), Tokenizer.from_buffer(files[TOKENIZER]), prior)

    def files(self) -> dict[str, bytes]:
        return {TOKENIZER: self.encoder.tokenizer.to_str().encode()}

    @property
    def words(self) -> torch.Tensor:
        return self.encoder.tower.embedding.weight.detach()

    def encode(self, texts: Sequence[Text], lexicon: Lexicon) -> np.ndarray:
        return self.encoder.encode(texts, lexicon)

    def vectors(self, records: np.ndarray) -> np.ndarray:
        vectors = records["vector"].astype(np.float32)
        vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1)[:, None]
        return vectors

    def search_vectors(self, records: np.ndarray) -> np.ndarray:
        vectors, words = self.vectors(records), sketch(records)
        return np.hstack([vectors, words]) if words.size else vectors

    @torch.inference_mode()
    def opinions(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        found = np.empty((len(these), 2), np.float32)
        # Pairs of like length share a batch, which is then cut to that length.
        tokens, terms = (
            np.maximum(*(np.count_nonzero(side[field], axis=1) for side in (these, those)))
            for field in ("attention", "uses")
        )
        order = np.lexsort((terms, tokens))
        for start in range(0, len(order), PAIRS_AT_ONCE):
            rows = order[start : start + PAIRS_AT_ONCE]
            sides = Side.of(these[rows], self.device), Side.of(those[rows], self.device)
            found[rows] = torch.stack(self.classifier(*sides, self.words), dim=1).cpu().numpy()
        return found
