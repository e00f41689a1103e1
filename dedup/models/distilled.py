"""The distilled models: a small tower trained on a teacher's embeddings, and a classifier."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import nn
from torch.nn import functional

from dedup.models.base import CandidateLists, Model, ModelConfig, NetworkConfig
from dedup.models.classifier import PairClassifier
from dedup.models.device import device_batch_size, to_device
from dedup.models.encoder import Encoder, Preprocessed, Preprocessor, post_vectors
from dedup.models.features import CANDIDATES, Posts, pair_features
from dedup.models.lexical import Lexicon, Post, hashed_tfidf
from dedup.models.towers import TOWERS, Tower
from dedup.records import Text
from dedup.text.tfidf import CorpusStats

PAIRS_PER_BATCH = 8192
MIN_TEXTS_TO_PRECOMPUTE = 5000
KEY_DIMENSIONS = 64
TOKENIZER, LEXICON = "tokenizer.json", "words.safetensors"


class DistilledConfig(ModelConfig):
    tower: NetworkConfig
    classifiers: dict[str, dict[str, Any]]  # "plain", and "reranking" for a transformer's cosine


class DistilledModel(Model):
    family = "distilled"
    format = 2
    candidates = CANDIDATES
    is_quantized = True
    token_keys: torch.Tensor

    def __init__(
        self, config: DistilledConfig, tokenizer: Tokenizer, prior: CorpusStats, lexicon: Lexicon
    ) -> None:
        super().__init__(config, prior)
        tower = TOWERS[config.tower.kind](**config.tower.sizes)
        self.encoder = Encoder(tower, tokenizer, prior, lexicon)
        self.classifiers = nn.ModuleDict(
            {name: PairClassifier(**sizes) for name, sizes in config.classifiers.items()}
        )
        vocabulary, dimensions = tower.embedding.weight.shape
        keys = torch.zeros(vocabulary + 1, min(dimensions, KEY_DIMENSIONS))  # the last is padding
        self.register_buffer("token_keys", keys)
        self.record_dtype = np.dtype(self.encoder.fields, align=True)

    @classmethod
    def from_files(
        cls, manifest: Mapping[str, Any], files: Mapping[str, bytes], prior: CorpusStats
    ) -> Self:
        tokenizer = Tokenizer.from_buffer(files[TOKENIZER])
        return cls(
            DistilledConfig(**manifest), tokenizer, prior, Lexicon.from_bytes(files[LEXICON])
        )

    def files(self) -> dict[str, bytes]:
        tokenizer, lexicon = self.encoder.tokenizer, self.encoder.lexicon
        return {TOKENIZER: tokenizer.to_str().encode(), LEXICON: lexicon.to_bytes()}

    @torch.no_grad()
    def fit_token_keys(self) -> None:
        """Shorten the tower's token embeddings by PCA, for the classifier to align titles with."""
        words = functional.normalize(self.encoder.tower.embedding.weight)
        words -= words.mean(0)
        axes = torch.linalg.eigh(words.T @ words).eigenvectors[:, -self.token_keys.shape[1] :]
        self.token_keys[:-1] = functional.normalize(words @ axes)

    def encode(self, texts: Sequence[Text], stats: CorpusStats) -> np.ndarray:
        if not texts:
            return np.zeros(0, self.record_dtype)
        return self._encode_posts([Post.of(text, stats) for text in texts], stats)

    def _encode_posts(self, posts: Sequence[Post], stats: CorpusStats) -> np.ndarray:
        preprocessor = self.encoder.preprocessor(self.record_dtype, stats)
        return self.encode_preprocessed(preprocessor.of_posts(posts))

    def preprocessor(self, stats: CorpusStats) -> Preprocessor | None:
        return self.encoder.preprocessor(self.record_dtype, stats)

    def encode_preprocessed(self, batch: Preprocessed) -> np.ndarray:
        return np.asarray(self.encoder(batch))

    def precompute_tower(self, count: int) -> AbstractContextManager[None]:
        is_worth_it = count >= MIN_TEXTS_TO_PRECOMPUTE
        return self.encoder.tower.precomputed() if is_worth_it else nullcontext()

    def vectors(self, records: np.ndarray) -> np.ndarray:
        return post_vectors(records)

    def search_vectors(self, records: np.ndarray) -> np.ndarray:
        vectors, lexical = self.vectors(records), hashed_tfidf(records)
        return np.hstack([vectors, lexical]) if lexical.size else vectors

    @property
    def trainable_tower(self) -> tuple[Tower, Tokenizer] | None:
        return self.encoder.tower, self.encoder.tokenizer

    @property
    def takes_reranker(self) -> bool:
        return "reranking" in self.classifiers

    def predict(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Score each pair in both directions, with no rivals, and return the mean."""
        if not len(first):
            return np.empty((0, 2), np.float32)
        rows = np.arange(2 * len(first))
        others = np.roll(rows, len(first))[:, None]
        lists = CandidateLists.of(np.concatenate([first, second]), rows, others)
        return np.asarray(self.predict_lists(lists).reshape(2, -1, 2).mean(0))

    @torch.inference_mode()
    def predict_lists(self, lists: CandidateLists) -> np.ndarray:
        classifier = self.classifiers["plain" if lists.transformer_cosines is None else "reranking"]
        assert isinstance(classifier, PairClassifier)
        outputs = [
            torch.stack([classifier(classifier.stack(features)), features["tfidf_cosine"]], dim=2)
            for features in self.features(lists)
        ]
        return torch.cat(outputs).cpu().numpy()

    def features(self, lists: CandidateLists) -> Iterator[dict[str, torch.Tensor]]:
        """The classifier's inputs, for one batch of questions after another."""
        posts = Posts.of([lists.records], lists.records.dtype, self.device)
        arrays = {
            "gap_log_odds": lists.gap_log_odds,
            "same_author": np.broadcast_to(lists.same_author, lists.exists.shape).copy(),
            "transformer_cosine": lists.transformer_cosines,
        }
        given = {
            name: to_device(values, self.device).float()
            for name, values in arrays.items()
            if values is not None
        }
        questions, candidates, exists = (to_device(part, self.device) for part in lists[1:4])
        size = device_batch_size(PAIRS_PER_BATCH, self.device) // exists.shape[1] + 1
        for start in range(0, len(questions), size):
            batch = slice(start, start + size)
            yield pair_features(
                posts.take(questions[batch, None]),
                posts.take(candidates[batch]),
                exists[batch],
                self.token_keys,
                {name: values[batch] for name, values in given.items()},
            )
