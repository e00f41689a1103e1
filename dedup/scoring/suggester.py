"""Retrieve the older topics that may answer a question, by four searches.

The tower and the reranker compare opening posts. The others go through replies and pointers.
"""

from collections.abc import Iterator, Set
from typing import NamedTuple

import numpy as np

from dedup.io.batches import sliced
from dedup.models.encoder import unit
from dedup.retrieval.corpus import Corpus
from dedup.retrieval.retriever import Retriever
from dedup.retrieval.threads import (
    Found,
    PointerSearch,
    ReplySearch,
    Threads,
    spans,
    weighted_terms,
)
from dedup.scoring.matcher import Reranking
from dedup.scoring.suggestion_features import Embeddings, FeatureMaker, Posts
from dedup.scoring.suggestion_weights import Example

SEARCHES = 4
BY_TOWER, BY_RERANKER, BY_REPLIES, BY_POINTERS = 60, 20, 40, 25  # how many candidates each brings
BATCH_SIZE = 512


class Shortlist(NamedTuple):
    """One question's candidates."""

    row: int
    topics: np.ndarray
    features: np.ndarray  # a line for each topic
    reach: np.ndarray  # for each search, the similarity that would make another topic a candidate

    def labelled(self, targets: Set[tuple[int, int]]) -> Example:
        """`targets` are the right pairs, each as a question's row and a topic's."""
        is_target = [(self.row, topic) in targets for topic in self.topics.tolist()]
        return Example(self.features, np.array(is_target, bool))


class Suggester:
    def __init__(
        self,
        corpus: Corpus,
        threads: Threads,
        reranking: Reranking | None = None,
        is_reranked: np.ndarray | bool = False,
    ) -> None:
        self.corpus, self.threads, self.reranking = corpus, threads, reranking
        self._is_reranked = np.broadcast_to(is_reranked, len(corpus.questions))
        self._by_replies = ReplySearch(corpus, threads)
        self._by_pointers = PointerSearch(corpus, threads)

    def build_indexes(self, rows: np.ndarray) -> None:
        categories = self.corpus.categories
        self.corpus.tower.build_indexes(categories[rows], BY_TOWER)
        if self.reranking:
            reranked = rows[self._is_reranked[rows]]
            self.reranking.retriever.build_indexes(categories[reranked], BY_RERANKER)

    def shortlists(self, rows: np.ndarray) -> Iterator[Shortlist]:
        """For one batch of rows, which ascend. Call `build_indexes` first."""
        reranker = self.reranking.retriever if self.reranking else None
        searches = zip(
            self._nearest(self.corpus.tower, rows, BY_TOWER, np.ones(len(rows), bool)),
            self._nearest(reranker, rows, BY_RERANKER, self._is_reranked[rows]),
            self._by_replies.search(rows, BY_REPLIES),
            self._by_pointers.search(rows, BY_POINTERS),
            strict=True,
        )
        found = [
            (np.unique(np.concatenate([one.topics for one in each])), [one.reach for one in each])
            for each in searches
        ]
        posts = self._posts(rows, np.unique(np.concatenate([topics for topics, _ in found])))
        maker = FeatureMaker(self.corpus, self.threads, posts)
        for row, (topics, reach) in zip(rows.tolist(), found, strict=True):
            features = maker.features(row, topics, self._is_reranked[row])
            yield Shortlist(row, topics, features, np.array(reach, np.float32))

    def all_shortlists(self, rows: np.ndarray) -> Iterator[Shortlist]:
        self.build_indexes(rows)
        for batch in sliced(rows, BATCH_SIZE):
            yield from self.shortlists(batch)

    def _nearest(
        self, retriever: Retriever | None, rows: np.ndarray, count: int, is_wanted: np.ndarray
    ) -> Iterator[Found]:
        """A word-for-word repost gets its first copy, and that copy's nearest topics."""
        firsts = self.corpus.first_copies(rows)
        searched = np.unique(firsts[is_wanted])
        if retriever and len(searched):
            similarities, older = retriever.search(searched, count)
        for row, first, wanted in zip(rows, firsts, is_wanted, strict=True):
            if not wanted:
                yield Found(rows[:0], -np.inf, np.inf)
                continue
            line = searched.searchsorted(first)
            topics = np.append(older[line, np.isfinite(similarities[line])], first)
            is_open = (topics < row) & self.corpus.may_match(row, topics)
            yield Found(topics[is_open], similarities[line, 0], similarities[line, -1])

    def _posts(self, rows: np.ndarray, topics: np.ndarray) -> Posts:
        pointers, _ = spans(*self.threads.pointers.visible(topics, int(rows[-1])))
        needed = np.unique(np.r_[rows, topics, self.threads.pointed[pointers]])
        model, records, reranked = self.corpus.model, self.corpus.records[needed], None
        if self.reranking and self._is_reranked[rows].any():
            is_known = self.reranking.is_searched[needed]
            vectors = unit(self.reranking.embeddings[needed]["vector"]) * is_known[:, None]
            reranked = Embeddings(vectors, self.reranking.reranker.settings.unrelated or 0)
        # Where a transformer is the model itself, its config says what unrelated texts score.
        tower = Embeddings(model.vectors(records), getattr(model.config, "unrelated", None) or 0)
        return Posts(needed, tower, reranked, weighted_terms(records))

    def similarities_to(
        self, is_topic: np.ndarray, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of the rows, with their highest similarity to these topics in each search."""
        corpus, topics = self.corpus, np.flatnonzero(is_topic)

        def by_embeddings(retriever: Retriever, some: np.ndarray) -> np.ndarray:
            records, categories = retriever.records[some], corpus.categories[some]
            return retriever.similarity_to(records, categories, some + 1)

        by_tower = by_embeddings(corpus.tower, topics)
        by_reranker = np.full_like(by_tower, -np.inf)
        if self.reranking:
            read = topics[self.reranking.is_searched[topics]]
            by_reranker = by_embeddings(self.reranking.retriever, read)
        searches = [kind(corpus, self.threads, is_topic) for kind in (ReplySearch, PointerSearch)]
        for batch in sliced(rows, BATCH_SIZE):
            firsts = corpus.first_copies(batch)
            others = ([found.best for found in search.search(batch, 1)] for search in searches)
            yield batch, np.column_stack([by_tower[firsts], by_reranker[firsts], *others])
