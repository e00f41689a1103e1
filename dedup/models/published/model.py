"""A published network behind the interface of every model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch.nn import functional

from dedup.models.base import Model, ModelConfig, NetworkConfig
from dedup.models.published.blstm import AligningLstm, ComparingLstm, ConcatenatingLstm
from dedup.models.published.cnn import AligningCnn, MultiInputCnn
from dedup.models.published.network import (
    EncodedBatch,
    PairNetwork,
    Vectorizer,
    Vocabulary,
    hashed_tfidf,
    tfidf_cosine,
)
from dedup.records import Text
from dedup.text.boilerplate import without_boilerplate
from dedup.text.tfidf import CorpusStats

NETWORKS: dict[str, Callable[..., PairNetwork]] = {
    "multi-input-cnn": MultiInputCnn,
    "aligning-cnn": AligningCnn,
    "aligning-lstm": AligningLstm,
    "comparing-lstm": ComparingLstm,
    "concatenating-lstm": ConcatenatingLstm,
}
VOCABULARY = "vocabulary.json"
BATCH_SIZE = 512
SHORT_TITLE = 4  # words


class ScoreWeights(NamedTuple):
    """Weights from a pair's features to the job's logit. The default is the network's own."""

    network: float = 1
    words: float = 0
    bias: float = 0
    cosine: float = 0  # last, as older folders lack it

    def logits(self, features: np.ndarray) -> np.ndarray:
        weights = np.array([self.network, self.words, self.cosine], np.float32)
        return np.asarray(features @ weights + self.bias)

    def score(self, features: np.ndarray) -> np.ndarray:
        return torch.from_numpy(self.logits(features)).sigmoid().numpy()


class PublishedConfig(ModelConfig):
    network: NetworkConfig
    classifying_threshold: float = 0.5
    reranking: ScoreWeights = ScoreWeights()


class PublishedModel(Model):
    family = "published"
    config: PublishedConfig

    def __init__(self, config: PublishedConfig, vocabulary: Vocabulary, prior: CorpusStats) -> None:
        super().__init__(config, prior)
        self.vectorizer = Vectorizer(vocabulary)
        self.network = NETWORKS[config.network.kind](vocabulary, **config.network.sizes)
        self.record_dtype = np.dtype(
            [("words", "<i4", (vocabulary.max_words,)), ("features", self.network.features)]
        )

    @classmethod
    def from_files(
        cls, manifest: Mapping[str, Any], files: Mapping[str, bytes], prior: CorpusStats
    ) -> Self:
        vocabulary = Vocabulary.model_validate_json(files[VOCABULARY])
        return cls(PublishedConfig(**manifest), vocabulary, prior)

    def files(self) -> dict[str, bytes]:
        return {VOCABULARY: self.vectorizer.vocabulary.model_dump_json().encode()}

    @property
    def can_rank(self) -> bool:
        return self.network.can_rank

    @property
    def classifying_threshold(self) -> float:
        return self.config.classifying_threshold

    @torch.inference_mode()
    def encode(self, texts: Sequence[Text], stats: CorpusStats) -> np.ndarray:
        token_ids = self.vectorizer.transform([_input_text(text, stats) for text in texts])
        records = np.zeros(len(texts), self.record_dtype)
        records["words"] = token_ids[..., 0]
        for rows in _batches(len(texts)):
            features = self.network.encode(self._tensor(token_ids[rows]).long())
            records["features"][rows] = self.network.pack(features).cpu().numpy()
        return records

    @torch.inference_mode()
    def vectors(self, records: np.ndarray) -> np.ndarray:
        """Join the tower's vector with a hashed TF-IDF vector, since a tower blurs rare words."""
        parts = []
        for rows in _batches(len(records) or 1):
            words, features = self._unpack(records[rows])
            halves = self.network.vectors(features), hashed_tfidf(words, self.network.idf)
            parts.append(functional.normalize(torch.cat(halves, dim=1)).cpu().numpy())
        return np.concatenate(parts)

    def predict(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        features = self.pair_features(first, second)
        return np.column_stack([self.config.reranking.logits(features), features[:, 1]])

    def classify(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return ScoreWeights().score(self.pair_features(first, second))

    @torch.inference_mode()
    def pair_features(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For each pair: the network's logit, the TF-IDF cosine and the tower's cosine."""
        found = np.empty((len(first), 3), np.float32)
        # Pairs of similar length share a batch, which is then cut to that length.
        lengths = (np.count_nonzero(side["words"], axis=1) for side in (first, second))
        longer = np.maximum(*lengths).clip(min=1)
        order = longer.argsort(kind="stable")
        for batch in _batches(len(first)):
            rows = order[batch]
            one, other = (self._unpack(side[rows], longer[rows[-1]]) for side in (first, second))
            columns = [
                self.network.compare(one, other),
                tfidf_cosine(one.words, other.words, self.network.idf),
                (self.network.vectors(one.features) * self.network.vectors(other.features)).sum(1),
            ]
            found[rows] = torch.stack(columns, dim=1).cpu().numpy()
        return found

    def _unpack(self, records: np.ndarray, length: int | None = None) -> EncodedBatch:
        features = self.network.unpack(self._tensor(records["features"]))
        return EncodedBatch(self._tensor(records["words"][:, :length]).long(), features)

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values.copy()).to(self.device)


def _input_text(text: Text, stats: CorpusStats) -> str:
    """Return the one sentence that is read: the title, and the body's start if that is short."""
    title, body = without_boilerplate(text, stats.boilerplate)
    return title if len(title.split()) >= SHORT_TITLE else f"{title} {body[:400]}"


def _batches(count: int) -> list[slice]:
    return [slice(start, start + BATCH_SIZE) for start in range(0, count, BATCH_SIZE)]
