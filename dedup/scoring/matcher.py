"""Retrieve each question's candidates and score them. Every command's scores come from here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dedup.config import MatchConfig
from dedup.models.base import CandidateLists
from dedup.models.device import halve_on_oom
from dedup.models.encoder import unit
from dedup.models.info import Adaptation
from dedup.models.transformer import Reranker
from dedup.records import IDENTICAL, Verdicts
from dedup.retrieval.candidates import NO_ROW, Candidates, merged
from dedup.retrieval.corpus import Corpus
from dedup.retrieval.retriever import IndexFactory
from dedup.retrieval.vectors import RecordCache
from dedup.scoring.calibration import sigmoid
from dedup.scoring.features import DuplicateHistory, linear_logits, pair_features
from dedup.text.tfidf import CorpusStats

DECIMALS = 4
MAX_MODEL_SCORE = IDENTICAL - 10**-DECIMALS
MIN_STORED_SCORE, ALWAYS_STORED = 0.1, 3  # a question's best pairs are stored whatever their scores
NO_CANDIDATE = -1
EXACT_SIMILARITY = 1.0  # only another copy of the text can replace an exact duplicate's original


@dataclass(frozen=True)
class Matches:
    """A row for each question, and a column for each of its candidates."""

    rows: np.ndarray
    older: np.ndarray
    scores: np.ndarray  # NO_CANDIDATE where a question has too few
    features: np.ndarray  # empty unless a linear layer has scored them
    is_exact_duplicate: np.ndarray  # if so, its only candidate is the older copy
    reach: np.ndarray  # the similarity, by the tower, that makes another question a candidate
    reranker_reach: np.ndarray  # the same by the reranker, or NaN if the question was not reranked

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """All the parts' questions, oldest first."""
        width = max(part.older.shape[1] for part in parts)
        columns = zip(*(vars(part._widened(width)).values() for part in parts), strict=True)
        order = np.concatenate([part.rows for part in parts]).argsort(kind="stable")
        return cls(*(np.concatenate(column)[order] for column in columns))

    def _widened(self, width: int) -> Self:
        more = (0, 0), (0, width - self.older.shape[1])
        return replace(
            self,
            older=np.pad(self.older, more),
            scores=np.pad(self.scores, more, constant_values=NO_CANDIDATE),
            features=np.pad(self.features, (*more, (0, 0))),
        )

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


class Reranking:
    """A transformer's embeddings of a corpus, which bring more candidates and feed their scores."""

    def __init__(
        self,
        corpus: Corpus,
        reranker: Reranker,
        embeddings: RecordCache,
        is_read: np.ndarray | bool = True,
        is_wanted: np.ndarray | bool = True,
        factory: IndexFactory | None = None,
    ) -> None:
        """Only the rows that are read have an embedding, and only the wanted ones are reranked.

        The transformer searches among the wanted rows alone. Which others it has read depends on
        the order of the nights, and no score may.
        """
        self.reranker, self.embeddings = reranker, embeddings
        self.is_read = np.broadcast_to(is_read, len(corpus.questions))
        self.is_searched = self.is_read & is_wanted
        factory = factory or IndexFactory(corpus.model.device)
        self.retriever = corpus.retriever(embeddings, _search_vectors, factory, self.is_searched)

    def is_ready(self, candidates: Candidates) -> np.ndarray:
        """For each question, whether the transformer has read it and the tower's candidates."""
        are_read = self.is_read[candidates.older_or_own].all(axis=1)
        return np.asarray(self.is_searched[candidates.rows] & are_read)


def _search_vectors(embeddings: np.ndarray) -> np.ndarray:
    return unit(embeddings["vector"])


class Matcher:
    """Retrieval, then scoring, for batches of a corpus's rows."""

    def __init__(
        self,
        corpus: Corpus,
        stats: CorpusStats,
        verdicts: Verdicts,
        config: MatchConfig,
        learned: Adaptation | None = None,
        reranking: Reranking | None = None,
    ) -> None:
        """Prepare to match a corpus. `learned` replaces the model's own linear layer, if any."""
        self.corpus, self.reranking, self._stats, self._config = corpus, reranking, stats, config
        self.count = config.candidates or corpus.model.candidates
        self._adaptation, self._history = learned or corpus.model.adaptation, None
        if self._adaptation:
            links = corpus.rows_of([link for link, is_yes in verdicts.items() if is_yes])
            self._history = DuplicateHistory(len(corpus.questions), links, corpus.vectors)

    def build_indexes(self, rows: np.ndarray) -> None:
        """Build the search indexes. Call this once, with all the rows that are to be matched."""
        self.corpus.tower.build_indexes(self.corpus.categories[rows], self.count)
        if self.reranking:
            reranked = rows[self.reranking.is_searched[rows]]
            self.reranking.retriever.build_indexes(self.corpus.categories[reranked], self.count)

    def match(self, rows: np.ndarray) -> Matches:
        return halve_on_oom(self._match, Matches.concatenate, rows)

    def _match(self, rows: np.ndarray) -> Matches:
        found = self.corpus.search(rows, self.count)
        if not self.reranking or not (is_ready := self.reranking.is_ready(found)).any():
            return self.score(found)
        more = self.corpus.search(rows[is_ready], self.count, self.reranking.retriever)
        reranked = self.score(found.take(is_ready), more)
        if is_ready.all():
            return reranked
        return Matches.concatenate([reranked, self.score(found.take(~is_ready))])

    def score(self, by_tower: Candidates, by_reranker: Candidates | None = None) -> Matches:
        """Score the tower's candidates, or rerank them together with the reranker's."""
        candidates = by_tower if by_reranker is None else merged(by_tower, by_reranker)
        lists = self._lists(candidates, is_reranked=by_reranker is not None)
        scores, features = self._predict(candidates, lists)
        scores = np.where(lists.exists, scores.astype(float), NO_CANDIDATE)
        scores = scores.clip(max=MAX_MODEL_SCORE)
        older, is_exact = candidates.older.copy(), candidates.exact_duplicates != NO_ROW
        older[is_exact, 0], scores[is_exact, 0] = candidates.exact_duplicates[is_exact], IDENTICAL
        reach = np.full(len(older), np.nan) if by_reranker is None else _reach(by_reranker)
        return Matches(candidates.rows, older, scores, features, is_exact, _reach(by_tower), reach)

    def _lists(self, candidates: Candidates, is_reranked: bool) -> CandidateLists:
        """All that the classifier reads of each pair. A new input of the score is added here."""
        corpus, rows, older = self.corpus, candidates.rows, candidates.older_or_own
        needed, authors = np.union1d(rows, older), corpus.questions.authors
        lists = CandidateLists(
            corpus.records[needed],
            needed.searchsorted(rows),
            needed.searchsorted(older),
            candidates.exists,
            self._stats.log_odds_at(corpus.places[rows, None] - corpus.places[older]),
            same_author=(authors[rows, None] == authors[older]) & (authors[older] != 0),
        )
        if self.reranking and is_reranked:
            lists = self.reranking.reranker.add_cosines(lists, self.reranking.embeddings[needed])
        return lists

    def _predict(
        self, candidates: Candidates, lists: CandidateLists
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and the linear layer's features if there is one."""
        model, no_features = self.corpus.model, np.empty((*lists.exists.shape, 0))
        if not self._config.rerank:
            return lists.cosines(model.vectors(lists.records)).clip(0), no_features
        predictions = model.predict_lists(lists)
        if not (self._adaptation and self._history):
            return sigmoid(predictions[..., 0]), no_features
        vectors = model.vectors(lists.records)
        own, cosines = vectors[lists.questions], lists.cosines(vectors)
        features = pair_features(candidates, predictions, own, cosines, self.corpus, self._history)
        return sigmoid(linear_logits(self._adaptation, features)), features


def _reach(candidates: Candidates) -> np.ndarray:
    last = candidates.similarities[:, -1].clip(-1)
    return np.where(candidates.exact_duplicates != NO_ROW, EXACT_SIMILARITY, last)
