"""A published network, as the job uses it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch.nn import functional

from dedup.models.model import Blueprint, Model, Part
from dedup.models.published.multi_input_cnn import MultiInputCnn
from dedup.models.published.network import Described, PairNetwork
from dedup.models.published.reader import Reader, Vocabulary
from dedup.models.published.siamese_lstm import ComparingLstm, ConcatenatingLstm
from dedup.models.published.wording import sketch, word_cosine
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


class Reranking(NamedTuple):
    """The weights that make a score of a pair's evidence. By default, the network's own."""

    network: float = 1
    words: float = 0
    bias: float = 0

    def logits(self, evidence: np.ndarray) -> np.ndarray:
        return np.asarray(self.network * evidence[:, 0] + self.words * evidence[:, 1] + self.bias)

    def score(self, evidence: np.ndarray) -> np.ndarray:
        return torch.from_numpy(self.logits(evidence)).sigmoid().numpy()


class PublishedBlueprint(Blueprint):
    network: Part
    classifying_threshold: float = 0.5
    reranking: Reranking = Reranking()


class PublishedModel(Model):
    family = "published"
    blueprint: PublishedBlueprint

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

    @property
    def classifying_threshold(self) -> float:
        return self.blueprint.classifying_threshold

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
        """The tower's vector and a sketch of the exact words, since a tower blurs rare ones."""
        parts = []
        for rows in _batches(len(records) or 1):
            words, features = self._described(records[rows])
            halves = self.network.vectors(features), sketch(words, self.network.rarity)
            parts.append(functional.normalize(torch.cat(halves, dim=1)).cpu().numpy())
        return np.concatenate(parts)

    def opinions(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        evidence = self.evidence(these, those)
        return np.column_stack([self.blueprint.reranking.logits(evidence), evidence[:, 1]])

    def classify(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        return Reranking().score(self.evidence(these, those))

    @torch.inference_mode()
    def evidence(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        """For each pair, the network's logit and the cosine of the exact words."""
        found = np.empty((len(these), 2), np.float32)
        # Pairs of like length share a batch, which is then cut to that length.
        lengths = (np.count_nonzero(side["words"], axis=1) for side in (these, those))
        longer = np.maximum(*lengths).clip(min=1)
        order = longer.argsort(kind="stable")
        for batch in _batches(len(these)):
            rows = order[batch]
            one, other = (self._described(side[rows], longer[rows[-1]]) for side in (these, those))
            cosines = word_cosine(one.words, other.words, self.network.rarity)
            found[rows] = torch.stack([self.network.compare(one, other), cosines], 1).cpu().numpy()
        return found

    def _described(self, records: np.ndarray, length: int | None = None) -> Described:
        features = self.network.unpack(self._tensor(records["features"]))
        return Described(self._tensor(records["words"][:, :length]).long(), features)

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values.copy()).to(self.device)


def _gist(text: Text, lexicon: Lexicon) -> str:
    """These networks read one sentence: the title, helped by the body where it says little."""
    title, body = without_boilerplate(text, lexicon.boilerplate)
    return title if len(title.split()) >= SHORT_TITLE else f"{title} {body[:400]}"


def _batches(count: int) -> list[slice]:
    return [slice(start, start + AT_ONCE) for start in range(0, count, AT_ONCE)]
