"""Retrieve the older topics that may answer a question, by four searches.

The tower and the reranker compare opening posts. The others go through replies and pointers.
"""

from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

import numpy as np

from dedup.io.batches import sliced
from dedup.retrieval.corpus import Corpus
from dedup.retrieval.retriever import Retriever
from dedup.retrieval.threads import Found, PointerSearch, ReplySearch, Threads
from dedup.scoring.matcher import Reranking
from dedup.scoring.suggestion_features import FeatureMaker
from dedup.scoring.suggestion_weights import Example

SEARCHES = 4
BY_TOWER, BY_RERANKER, BY_REPLIES, BY_POINTERS = 50, 20, 30, 20  # how many candidates each brings
BATCH_SIZE = 512
QUESTIONS_IN_CACHE = 16  # whose pairs' terms fit in a processor's cache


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
        is_reranked = self._is_reranked[rows]
        reranking = self.reranking if is_reranked.any() else None
        searches = (
            self._nearest(self.corpus.tower, rows, BY_TOWER, np.ones(len(rows), bool)),
            self._nearest(
                reranking.retriever if reranking else None, rows, BY_RERANKER, is_reranked
            ),
            self._by_replies.search(rows, BY_REPLIES),
            self._by_pointers.search(rows, BY_POINTERS),
        )
        reach = np.column_stack([found.similarities[:, -1] for found in searches])
        reach[~is_reranked, 1] = np.inf
        topics, is_candidate = self._union(rows, searches)
        maker = FeatureMaker(
            self.corpus, self.threads, reranking, rows, np.unique(topics[is_candidate])
        )
        for lines in sliced(np.arange(len(rows)), QUESTIONS_IN_CACHE):
            counts, theirs = is_candidate[lines].sum(axis=1), topics[lines][is_candidate[lines]]
            features = maker.features(rows[lines], counts, theirs, is_reranked[lines])
            for line, stop, count in zip(lines, counts.cumsum(), counts, strict=True):
                own = slice(stop - count, stop)
                yield Shortlist(int(rows[line]), theirs[own], features[own], reach[line])

    def all_shortlists(self, rows: np.ndarray) -> Iterator[Shortlist]:
        self.build_indexes(rows)
        for batch in sliced(rows, BATCH_SIZE):
            yield from self.shortlists(batch)

    def _nearest(
        self, retriever: Retriever | None, rows: np.ndarray, count: int, is_wanted: np.ndarray
    ) -> Found:
        """A word-for-word repost is in no index, so it gets its first copy's nearest topics."""
        shape = len(rows), count
        found = Found(np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int64))
        if retriever:
            firsts, lines = np.unique(
                self.corpus.first_copies(rows[is_wanted]), return_inverse=True
            )
            similarities, topics = retriever.search(firsts, count)
            found.similarities[is_wanted] = similarities[lines]
            found.topics[is_wanted] = topics[lines]
        return found

    def _union(self, rows: np.ndarray, searches: Iterable[Found]) -> tuple[np.ndarray, np.ndarray]:
        """A line of topics for each row, and whether each is the first mention of a candidate."""
        own = rows[:, None]
        found = (
            np.where(np.isfinite(similarities), topics, own) for similarities, topics in searches
        )
        topics = np.sort(np.hstack([self.corpus.first_copies(own), *found]))
        is_first = np.diff(topics, prepend=-1) > 0
        return topics, is_first & (topics < own) & self.corpus.may_match(own, topics)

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
            others = (search.search(batch, 1).similarities for search in searches)
            yield batch, np.column_stack([by_tower[firsts], by_reranker[firsts], *others])
