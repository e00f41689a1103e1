"""What the published networks share: their vocabulary, their interface and TF-IDF features."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn
from torch.nn import functional

from dedup.models.published.tokenization import correct_spelling, open_channel, split_words
from dedup.text.tfidf import hash_features

PAD = 0
OTHER_LABEL = 1

HASH_BUCKETS, HASHES_PER_WORD = 256, 8
LEXICAL_FEATURES = 7
TYPICAL_IDF = 10


class Vocabulary(BaseModel):
    words: list[str]
    spare_rows: int  # hash buckets for unknown words; with none, such words are dropped
    stop_words: list[str]
    labels: dict[str, list[str]]  # of each channel
    spelling: bool
    max_words: int
    pads_in_front: bool = False  # and cuts a long text there too, as Keras does

    @property
    def rows(self) -> int:
        """The embedding table's size: padding, the words, and the buckets for unknown words."""
        return 1 + len(self.words) + self.spare_rows

    @property
    def channel_rows(self) -> list[int]:
        """Each channel's table size: padding, one row for any unknown label, and the labels."""
        return [2 + len(labels) for labels in self.labels.values()]


class Vectorizer:
    """Turns texts into rows of a network's embedding tables."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._words = {word: row for row, word in enumerate(vocabulary.words, 1)}
        self._words |= dict.fromkeys(vocabulary.stop_words, PAD)
        self._labels = [
            {label: row for row, label in enumerate(labels, 2)}
            for labels in vocabulary.labels.values()
        ]
        self._channels = list(map(open_channel, vocabulary.labels))

    def transform(self, texts: Sequence[str]) -> np.ndarray:
        """Token ids by text, position and channel. Channel 0 is the words."""
        sentences = [split_words(text) for text in texts]
        if self.vocabulary.spelling:
            sentences = [correct_spelling(words, self._words) for words in sentences]
        return self.transform_words(
            sentences, [list(map(label, sentences)) for label in self._channels]
        )

    def transform_words(
        self, sentences: Sequence[list[str]], channels: Sequence[Sequence[list[str]]]
    ) -> np.ndarray:
        """Do as `transform`, for texts that are already split and labelled."""
        limit, in_front = self.vocabulary.max_words, self.vocabulary.pads_in_front
        token_ids = np.zeros((len(sentences), limit, 1 + len(channels)), np.int32)
        for text, words in enumerate(sentences):
            rows = list(map(self._row, words))
            positions = [position for position, row in enumerate(rows) if row != PAD]
            positions = positions[-limit:] if in_front else positions[:limit]
            filled = slice(limit - len(positions), limit) if in_front else slice(len(positions))
            token_ids[text, filled, 0] = [rows[position] for position in positions]
            for column, (labels, known) in enumerate(zip(channels, self._labels, strict=True), 1):
                found = [known.get(labels[text][position], OTHER_LABEL) for position in positions]
                token_ids[text, filled, column] = found
        return token_ids

    def _row(self, word: str) -> int:
        if (row := self._words.get(word)) is not None:
            return row
        spare = self.vocabulary.spare_rows
        return self.vocabulary.rows - 1 - crc32(word.encode()) % spare if spare else PAD


class EncodedBatch(NamedTuple):
    """A batch of questions after the tower."""

    words: torch.Tensor  # text, position
    features: torch.Tensor

    def take(self, rows: torch.Tensor) -> "EncodedBatch":
        return EncodedBatch(self.words[rows], self.features.index_select(0, rows))


class PairNetwork(nn.Module, ABC):
    """A tower, `encode`, and a head, `compare`. `token_ids` come from `Vectorizer.transform`."""

    can_rank = True
    features: np.dtype  # of one question's stored features

    def __init__(self, vocabulary: Vocabulary, dimensions: int, tune_vectors: bool) -> None:
        super().__init__()
        zeros = torch.zeros(vocabulary.rows, dimensions)
        self.embedding: nn.Embedding = nn.Embedding.from_pretrained(
            zeros, freeze=not tune_vectors, sparse=True
        )
        self.register_buffer("rarity", torch.zeros(vocabulary.rows))

    @property
    def idf(self) -> torch.Tensor:
        """Each word's inverse document frequency."""
        return self.get_buffer("rarity")  # its key in saved weights

    @torch.no_grad()
    def initialize(self, vectors: torch.Tensor, idf: torch.Tensor) -> None:
        self.embedding.weight.copy_(vectors)
        self.idf.copy_(idf)

    @abstractmethod
    def encode(self, token_ids: torch.Tensor) -> torch.Tensor:
        """Each text's features."""

    @abstractmethod
    def vectors(self, features: torch.Tensor) -> torch.Tensor:
        """Unit vectors to search by."""

    @abstractmethod
    def compare(self, one: EncodedBatch, other: EncodedBatch) -> torch.Tensor:
        """For each pair, the logit of its being a duplicate."""

    def forward(self, one: torch.Tensor, other: torch.Tensor) -> tuple[EncodedBatch, EncodedBatch]:
        """Encode both sides of a batch of pairs."""
        first, second = self.encode(torch.cat([one, other])).chunk(2)
        return EncodedBatch(one[..., 0], first), EncodedBatch(other[..., 0], second)

    def penalty(self) -> torch.Tensor | float:
        """The regularization term of the loss."""
        return 0.0

    def pack(self, features: torch.Tensor) -> torch.Tensor:
        """The features as they are stored."""
        return features

    def unpack(self, stored: torch.Tensor) -> torch.Tensor:
        return stored.float()


def tfidf(words: torch.Tensor, idf: torch.Tensor) -> torch.Tensor:
    """Each word's TF-IDF weight in its text, given only at its first position."""
    same = words[:, :, None] == words[:, None, :]
    is_first = ~same.tril(-1).any(2) & (words != PAD)
    return idf[words] * same.sum(2) * is_first


def is_unshared(words: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Which of each text's words its counterpart does not have."""
    return (words[:, :, None] != other[:, None, :]).all(2) & (words != PAD)


def tfidf_cosine(one: torch.Tensor, other: torch.Tensor, idf: torch.Tensor) -> torch.Tensor:
    mine, theirs = (functional.normalize(tfidf(words, idf)) for words in (one, other))
    same = one[:, :, None] == other[:, None, :]
    return (mine[:, :, None] * same * theirs[:, None, :]).sum((1, 2))


def lexical_features(one: torch.Tensor, other: torch.Tensor, idf: torch.Tensor) -> torch.Tensor:
    """Measure the overlap of exact words.

    A tower blurs rare words, and two questions often differ in nothing else.
    """
    features = []
    for words, counterpart in ((one, other), (other, one)):
        weights = tfidf(words, idf)
        unmatched = weights * is_unshared(words, counterpart)
        share = unmatched.sum(1) / weights.sum(1).clamp(min=1)
        amounts = torch.stack([unmatched.amax(1), unmatched.sum(1) / 2]) / TYPICAL_IDF
        features.append(torch.cat([share[None], amounts.tanh()]).T)
    cosine = tfidf_cosine(one, other, idf)
    return torch.cat([cosine[:, None], torch.minimum(*features), torch.maximum(*features)], dim=1)


def hashed_tfidf(words: torch.Tensor, idf: torch.Tensor) -> torch.Tensor:
    """Hashed unit vectors whose cosines approximate `tfidf_cosine`."""
    hashes = words.cpu().numpy()[:, :, None] * HASHES_PER_WORD + np.arange(HASHES_PER_WORD)
    for _ in range(3):
        hashes = (hashes ^ hashes >> 15) * 0x45D9F3B & 0x7FFFFFFF
    buckets, signs = (hashes >> 16) % HASH_BUCKETS, (hashes >> 30) * 2 - 1
    values = tfidf(words, idf).cpu().numpy()[:, :, None] * signs
    return torch.from_numpy(hash_features(buckets, values, HASH_BUCKETS)).to(idf)
