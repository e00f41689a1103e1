"""Score each question's candidates."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from dedup.config import MatchConfig
from dedup.io.batches import sliced
from dedup.models.base import Adaptation, CandidateLists
from dedup.models.device import halve_on_oom
from dedup.models.features import RERANKED_CANDIDATES, Posts
from dedup.models.transformer import Reranker
from dedup.records import IDENTICAL, Verdicts
from dedup.retrieval.candidates import NO_ROW, Candidates
from dedup.retrieval.corpus import Corpus, IndexFactory
from dedup.scoring.calibration import sigmoid
from dedup.scoring.features import DuplicateHistory, linear_logits, pair_features
from dedup.text.tfidf import CorpusStats

DECIMALS = 4
MAX_MODEL_SCORE = IDENTICAL - 10**-DECIMALS
MIN_STORED_SCORE, ALWAYS_STORED = 0.1, 3  # a question's best pairs are stored whatever their scores
NO_CANDIDATE = -1
UPLOAD_SIZE = 8192  # records
EXACT_SIMILARITY = 1.0  # only another copy of the text can replace an exact duplicate's original


@dataclass(frozen=True)
class Matches:
    """A row for each question, and a column for each of its candidates."""

    rows: np.ndarray
    older: np.ndarray
    scores: np.ndarray  # NO_CANDIDATE where a question has too few
    kth_similarities: np.ndarray  # what another question must exceed to become a candidate
    is_exact_duplicate: np.ndarray  # if so, its only candidate is the older copy
    features: np.ndarray  # empty unless a linear layer has scored them

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    @property
    def exists(self) -> np.ndarray:
        return np.asarray(self.scores != NO_CANDIDATE)

    @property
    def is_scored(self) -> np.ndarray:
        """The pairs that a model has scored."""
        return np.asarray(self.exists & ~self.is_exact_duplicate[:, None])

    @property
    def is_best(self) -> np.ndarray:
        columns = np.arange(self.older.shape[1])
        return np.asarray(self.exists & (columns == self.scores.argmax(axis=1)[:, None]))

    @property
    def is_stored(self) -> np.ndarray:
        ranks = np.argsort(-self.scores, axis=1, kind="stable").argsort(axis=1)
        return np.asarray(
            self.exists & ((ranks < ALWAYS_STORED) | (self.scores >= MIN_STORED_SCORE))
        )


class Matcher:
    """Retrieval, then scoring, for batches of a corpus's rows. Scoring loads nothing."""

    def __init__(
        self,
        corpus: Corpus,
        stats: CorpusStats,
        verdicts: Verdicts,
        config: MatchConfig,
        learned: Adaptation | None = None,
    ) -> None:
        """`learned` replaces the model's own linear layer, if it has one."""
        self._corpus, self._stats, self._config = corpus, stats, config
        self._count = config.candidates or corpus.model.candidates
        self._adaptation, self._history = learned or corpus.model.adaptation, None
        self._uploaded: Posts | None = None
        if self._adaptation:
            links = corpus.rows_of(
                [link for link, is_duplicate in verdicts.items() if is_duplicate]
            )
            self._history = DuplicateHistory(len(corpus.questions), links, corpus.vectors)

    def build_indexes(self, rows: np.ndarray, factory: IndexFactory | None = None) -> None:
        """Call this once, with all the rows that are to be matched."""
        factory = factory or IndexFactory(self._config.search == "auto")
        self._corpus.build_indexes(rows, self._count, factory)
        if self._corpus.model.device.type == "cuda":
            self.upload_records()

    def upload_records(self) -> None:
        """Keep all the records on the device, if they fit and only the classifier needs them."""
        corpus = self._corpus
        if corpus.encodings.is_complete and self._config.rerank and not self._adaptation:
            batches = sliced(np.arange(len(corpus.questions)), UPLOAD_SIZE)
            with suppress(torch.OutOfMemoryError):
                self._uploaded = corpus.model.upload(corpus.encodings[rows] for rows in batches)

    def match(self, rows: np.ndarray) -> Matches:
        def work(some: np.ndarray) -> Matches:
            find = self._corpus.search if self._uploaded else self._corpus.retrieve
            candidates = find(some, self._count)
            return self._score(candidates, self._lists(candidates, self._uploaded))

        return halve_on_oom(work, Matches.concatenate, rows)

    def retrieve_for_reranking(self, rows: np.ndarray) -> Candidates:
        return self._corpus.retrieve(rows, self._config.candidates or RERANKED_CANDIDATES)

    def rerank(self, candidates: Candidates, reranker: Reranker, embeddings: np.ndarray) -> Matches:
        """Score with the reranker's embeddings of `candidates.record_rows`."""
        return self._score(candidates, reranker.add_cosines(self._lists(candidates), embeddings))

    def _lists(self, candidates: Candidates, uploaded: Posts | None = None) -> CandidateLists:
        """The lists point into the candidates' records, or into the whole forum's, if uploaded."""
        rows, exists = candidates.rows, candidates.exists
        older = np.where(exists, candidates.older, rows[:, None])
        odds = self._stats.log_odds_at(rows[:, None] - older)
        if uploaded:
            return CandidateLists(candidates.records, rows, older, exists, odds, None, uploaded)
        questions, places = map(candidates.record_rows.searchsorted, (rows, older))
        return CandidateLists(candidates.records, questions, places, exists, odds)

    def _score(self, candidates: Candidates, lists: CandidateLists) -> Matches:
        model, features = self._corpus.model, np.empty((len(candidates.rows), 0, 0))
        if not self._config.rerank:
            scores = lists.cosines(model.vectors(lists.records)).clip(0)
        elif self._adaptation and self._history:
            predictions, questions = model.predict_lists(lists), self._corpus.questions
            features = pair_features(candidates, predictions, model, questions, self._history)
            scores = sigmoid(linear_logits(self._adaptation, features))
        else:
            scores = sigmoid(model.predict_lists(lists)[..., 0])

        scores = np.where(
            lists.exists, scores.astype(float).clip(max=MAX_MODEL_SCORE), NO_CANDIDATE
        )
        older, is_exact = candidates.older.copy(), candidates.exact_duplicates != NO_ROW
        older[is_exact, 0], scores[is_exact, 0] = candidates.exact_duplicates[is_exact], IDENTICAL
        kth = np.where(is_exact, EXACT_SIMILARITY, candidates.similarities[:, -1].clip(-1))
        return Matches(candidates.rows, older, scores, kth, is_exact, features)
