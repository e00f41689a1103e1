"""A published network, as the job uses it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch

from dedup.models.model import Blueprint, Model, Part
from dedup.models.published.multi_input_cnn import MultiInputCnn
from dedup.models.published.network import Described, PairNetwork
from dedup.models.published.reader import Reader, Vocabulary
from dedup.models.published.siamese_lstm import ComparingLstm, ConcatenatingLstm
from dedup.records import Text
from dedup.text.boilerplate import without_boilerplate
from dedup.text.lexicon import Lexicon

NETWORKS: dict[str, Callable[..., PairNetwork]] = {
    "multi-input-cnn": MultiInputCnn,
    "comparing-lstm": ComparingLstm,
    "concatenating-lstm": ConcatenatingLstm,
}
VOCABULARY = "vocabulary.json"
AT_ONCE = 512
SHORT_TITLE = 4  # words


class PublishedBlueprint(Blueprint):
    network: Part


class PublishedModel(Model):
    family = "published"

    def __init__(
        self, blueprint: PublishedBlueprint, vocabulary: Vocabulary, prior: Lexicon
    ) -> None:
        super().__init__(blueprint, prior)
        self.reader = Reader(vocabulary)
        self.network = NETWORKS[blueprint.network.kind](vocabulary, **blueprint.network.sizes)
        self.record = np.dtype(
            [("words", "<i4", (vocabulary.max_words,)), ("features", self.network.features)]
        )

    @classmethod
    def from_files(
        cls, manifest: Mapping[str, Any], files: Mapping[str, bytes], prior: Lexicon
    ) -> Self:
        vocabulary = Vocabulary.model_validate_json(files[VOCABULARY])
        return cls(PublishedBlueprint(**manifest), vocabulary, prior)

    def files(self) -> dict[str, bytes]:
        return {VOCABULARY: self.reader.vocabulary.model_dump_json().encode()}

    @property
    def can_rank(self) -> bool:
        return self.network.can_rank

    @torch.inference_mode()
    def encode(self, texts: Sequence[Text], lexicon: Lexicon) -> np.ndarray:
        sheet = self.reader.read([_gist(text, lexicon) for text in texts])
        records = np.zeros(len(texts), self.record)
        records["words"] = sheet[..., 0]
        for rows in _batches(len(texts)):
            features = self.network.describe(self._tensor(sheet[rows]).long())
            records["features"][rows] = self.network.pack(features).cpu().numpy()
        return records

    @torch.inference_mode()
    def vectors(self, records: np.ndarray) -> np.ndarray:
        parts = (self._described(records[rows]).features for rows in _batches(len(records) or 1))
        return np.concatenate([self.network.vectors(part).cpu().numpy() for part in parts])

    @torch.inference_mode()
    def score(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        scores = np.empty(len(these), np.float32)
        for rows in _batches(len(these)):
            sides = self._described(these[rows]), self._described(those[rows])
            scores[rows] = self.network.compare(*sides).sigmoid().cpu().numpy()
        return scores

    def _described(self, records: np.ndarray) -> Described:
        features = self.network.unpack(self._tensor(records["features"]))
        return Described(self._tensor(records["words"]).long(), features)

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values.copy()).to(self.device)


def _gist(text: Text, lexicon: Lexicon) -> str:
    """These networks read one sentence: the title, helped by the body where it says little."""
    title, body = without_boilerplate(text, lexicon.boilerplate)
    return title if len(title.split()) >= SHORT_TITLE else f"{title} {body[:400]}"


def _batches(count: int) -> list[slice]:
    return [slice(start, start + AT_ONCE) for start in range(0, count, AT_ONCE)]
