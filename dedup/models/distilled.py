"""A tower that learned from a teacher, and its pair classifier."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import nn

from dedup.batches import sliced
from dedup.models.classifiers import CLASSIFIERS
from dedup.models.cuda import at_once, to_device
from dedup.models.encoder import Encoder
from dedup.models.exact_words import sketch
from dedup.models.model import Blueprint, Model, Part
from dedup.models.sides import Side
from dedup.models.towers import TOWERS
from dedup.records import Text
from dedup.text.lexicon import Lexicon

PAIRS_AT_ONCE, PAIRS_HELD = 2048, 16_384
WORTH_TABLES = 5000  # texts
MARGIN = 1.5  # a closer look seldom moves a logit further
TOKENIZER = "tokenizer.json"

Judge = Callable[[Side, Side, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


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

    def encoding(self, count: int) -> AbstractContextManager[None]:
        return self.encoder.tower.tabulated() if count >= WORTH_TABLES else nullcontext()

    def vectors(self, records: np.ndarray) -> np.ndarray:
        vectors = records["vector"].astype(np.float32)
        vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1)[:, None]
        return vectors

    def search_vectors(self, records: np.ndarray) -> np.ndarray:
        vectors, words = self.vectors(records), sketch(records)
        return np.hstack([vectors, words]) if words.size else vectors

    def scoring(self, count: int) -> AbstractContextManager[None]:
        return self.classifier.tabulated(self.words) if count >= WORTH_TABLES else nullcontext()

    def dense_parts(self) -> list[nn.Module]:
        return [self.encoder.tower.head, self.classifier]

    def opinions(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        found = np.empty((len(these), 2), np.float32)
        for rows in sliced(np.arange(len(these)), PAIRS_HELD):
            pairs = np.arange(2 * len(rows)).reshape(2, -1).T
            found[rows] = self.opinions_on(np.concatenate([these[rows], those[rows]]), pairs)
        return found

    @torch.inference_mode()
    def opinions_on(
        self, records: np.ndarray, pairs: np.ndarray, floor: float | None = None
    ) -> np.ndarray:
        if not len(pairs):
            return np.empty((0, 2), np.float32)
        sides, ends = Side.of(records, self.device), to_device(pairs, self.device)
        if floor is None:
            return self._judged(self.classifier, sides, ends).cpu().numpy()

        found = self._judged(self.classifier.glance, sides, ends)
        logits, askers = found[:, 0], ends[:, 0]

        def best_of(values: torch.Tensor) -> torch.Tensor:
            blank = values.new_full((len(records),), -torch.inf)
            return blank.scatter_reduce_(0, askers, values, "amax")[askers]

        hopeful = logits > best_of(logits).clamp(max=floor) - MARGIN
        found[hopeful] += self._judged(self.classifier.second_look, sides, ends[hopeful])
        # Where they all sank on a closer look, one that was passed over may now come first.
        risen = ~hopeful & (logits > best_of(logits.where(hopeful, -torch.inf)))
        if risen.any():
            found[risen] += self._judged(self.classifier.second_look, sides, ends[risen])
        return found.cpu().numpy()

    def _judged(self, judge: Judge, sides: Side, ends: torch.Tensor) -> torch.Tensor:
        found = sides.vector.new_empty(len(ends), 2)
        # Pairs of like length share a batch, which is then cut to that length.
        lengths = (sides.token_count[ends].amax(1) << 8) + sides.term_count[ends].amax(1)
        for rows in lengths.argsort(stable=True).split(at_once(PAIRS_AT_ONCE, self.device)):
            one, other = map(sides.take, ends[rows].T)
            found[rows] = torch.stack(judge(one, other, self.words), dim=1)
        return found
