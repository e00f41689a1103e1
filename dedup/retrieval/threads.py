"""A forum's replies and pointers as arrays, and the two searches for topics that go through them.

Questions are rows sorted by age. Each reply and pointer has a first row: the oldest question that
was asked after it. Only that row and newer ones may see it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from dedup.io.batches import batched
from dedup.io.keys import packed
from dedup.retrieval.candidates import NO_ROW
from dedup.retrieval.corpus import Corpus
from dedup.retrieval.question_index import NO_DATE, QuestionIndex
from dedup.retrieval.vectors import inner_products, top_k
from dedup.text.tfidf import CorpusStats

COLUMN_BITS = 20  # a term's column is the start of its hash
COLUMNS = 2**COLUMN_BITS
BATCH_SIZE = 10_000
# A term that more questions use is not searched for, which bounds the cost of each search.
MAX_SEARCHED_FREQUENCY = 1000
SEARCHED_TERMS = 24  # of a question, those with the highest weights
MAX_SHARE = 0.15  # of the questions; a commoner term says nothing, and is left out
PRIOR_POSTS = 100  # so that no term of a tiny forum counts as common
MIN_FREQUENCY = 1 / 3000  # rarer terms share one idf
LENGTH_PRIOR = 4  # added to a reply's squared norm, so that one rare word makes no full match

# A topic's id, the reply's date, whether someone other than the asker wrote it, and its terms.
ReplyTerms = tuple[str, datetime | None, bool, bytes]
# The ids of a question and of the topic that it was pointed to, and the reply's date.
DatedPointer = tuple[str, str, datetime | None]


class Terms(NamedTuple):
    """A line for each question: the title's terms, then the body's, then zeros."""

    columns: np.ndarray
    weights: np.ndarray  # TF-IDF, at unit length
    title_counts: np.ndarray

    def sparse(self, is_kept: np.ndarray) -> csr_array:
        starts = np.r_[0, is_kept.sum(axis=1).cumsum()].astype(np.int32)
        parts = self.weights[is_kept], self.columns[is_kept], starts
        return csr_array(parts, shape=(len(is_kept), COLUMNS))


class Found(NamedTuple):
    """What one search found: a line for each question, best first."""

    similarities: np.ndarray  # -inf where there are too few topics
    topics: np.ndarray


@dataclass(frozen=True)
class Events:
    """Replies or pointers, sorted by their topic and then by their first row."""

    topics: np.ndarray
    first_rows: np.ndarray
    keys: np.ndarray
    starts: np.ndarray  # for each row, where its topic's events are

    @classmethod
    def of(cls, topics: np.ndarray, first_rows: np.ndarray, size: int) -> tuple[Self, np.ndarray]:
        """Returns the order of the given arrays too. Events without a topic are left out."""
        keys = topics << 32 | first_rows
        order = keys.argsort(kind="stable")[np.count_nonzero(topics == NO_ROW) :]
        starts = topics[order].searchsorted(np.arange(size))
        return cls(topics[order], first_rows[order], keys[order], starts), order

    def visible(self, topics: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each topic's events start, and how many of them its row may see."""
        starts = self.starts[topics]
        return starts, self.keys.searchsorted(topics << 32 | rows, "right") - starts


class Threads:
    """The replies and pointers of a corpus's questions."""

    def __init__(
        self,
        index: QuestionIndex,
        replies: Iterable[ReplyTerms],
        pointers: Iterable[DatedPointer],
        stats: CorpusStats,
        size: int,
        vacancies: np.ndarray,
    ) -> None:
        """`stats` were fitted when the forum had `size` questions.

        `vacancies` are the times of the removed questions that keep their places.
        """
        self._index, self._id_order = index, index.ids.argsort()
        self._place_times = np.sort(np.r_[index.times, vacancies])
        columns, shares = columns_of(stats.terms), stats.counts / (stats.posts + PRIOR_POSTS)
        self.idf = np.ones(COLUMNS, np.float32)
        self.idf[columns] = (np.log(shares + MIN_FREQUENCY) / np.log(MIN_FREQUENCY)).clip(0)
        self.idf[columns[shares > MAX_SHARE]] = 0
        self.is_searched = np.ones(COLUMNS, bool)
        self.is_searched[columns[shares * size > MAX_SEARCHED_FREQUENCY]] = False
        self._add_replies(replies)
        self._add_pointers(list(pointers))

    def rows_of(self, ids: Iterable[str]) -> np.ndarray:
        """Each question's row, or NO_ROW for one that has no words."""
        wanted, known = packed(ids), self._index.ids
        if not len(known):
            return np.full(len(wanted), NO_ROW)
        rows = self._id_order.take(known.searchsorted(wanted, sorter=self._id_order), mode="clip")
        return np.where(known[rows] == wanted, rows, NO_ROW)

    def first_rows(self, topics: np.ndarray, dates: Iterable[datetime | None]) -> np.ndarray:
        """Where a date cannot be compared, a reply counts as written right after its question."""
        return np.asarray(np.maximum(_count_until(self._index.times, dates), topics + 1))

    def _add_replies(self, replies: Iterable[ReplyTerms]) -> None:
        empty = np.empty(0, np.int64)
        parts = [(empty, empty, empty, np.empty(0, bool), empty, np.empty(0, np.int32))]
        for batch in batched(replies, BATCH_SIZE):
            ids, dates, is_by_another, terms = zip(*batch, strict=True)
            topics, counts = self.rows_of(ids), np.fromiter(map(len, terms), np.int64) // 4
            columns = columns_of(np.frombuffer(b"".join(terms), "<u4"))
            when = self.first_rows(topics, dates), _count_until(self._place_times, dates)
            parts.append((topics, *when, np.array(is_by_another), counts, columns))
        topics, first_rows, places, by_others, counts, columns = map(
            np.concatenate, zip(*parts, strict=True)
        )
        parts.clear()
        self.replies, order = Events.of(topics, first_rows, len(self._index))
        # How many questions had been asked by the last of a topic's replies up to each.
        self.last_places = np.maximum.accumulate((topics << 32 | places)[order]) & 2**32 - 1
        # How many of the replies before each were written by someone other than the asker.
        self.answers_before = np.r_[0, by_others[order].cumsum()]
        starts = np.r_[0, counts.cumsum()].astype(np.int32 if len(columns) < 2**31 else np.int64)
        terms = csr_array((self.idf[columns], columns, starts), shape=(len(topics), COLUMNS))
        terms.eliminate_zeros()
        self.terms = terms[order]  # each reply's TF-IDF vector
        del terms, columns
        squares = csr_array(
            (self.terms.data**2, self.terms.indices, self.terms.indptr), self.terms.shape
        )
        norms = np.sqrt(squares.sum(axis=1) + LENGTH_PRIOR)
        self.terms.data /= norms.repeat(np.diff(self.terms.indptr))

    def _add_pointers(self, pointers: list[DatedPointer]) -> None:
        askers = self.rows_of(question for question, _, _ in pointers)
        topics = self.rows_of(topic for _, topic, _ in pointers)
        topics[askers == NO_ROW] = NO_ROW
        first_rows = self.first_rows(askers, (pointer[2] for pointer in pointers))
        self.pointers, order = Events.of(topics, first_rows, len(self._index))
        self.pointed = askers[order]  # the question that each pointer was given to


class ReplySearch:
    """Finds the topics with a reply that uses a question's words, through an inverted index."""

    def __init__(self, corpus: Corpus, threads: Threads, among: np.ndarray | None = None) -> None:
        """`among` tells for each row whether its topic may be found."""
        self._corpus, self._is_searched = corpus, threads.is_searched
        replies = threads.replies
        kept = slice(None) if among is None else np.flatnonzero(among[replies.topics])
        self._topics, self._first_rows = replies.topics[kept], replies.first_rows[kept]
        self._postings = (threads.terms if among is None else threads.terms[kept]).T.tocsr()

    def search(self, rows: np.ndarray, count: int) -> Found:
        """The topics of each row's best replies, among which a topic may be several times."""
        terms = weighted_terms(self._corpus.records[rows])
        weights = terms.weights * self._is_searched[terms.columns]
        least = np.sort(weights)[:, -SEARCHED_TERMS:][:, :1]
        products = terms.sparse((weights >= least) & (weights > 0)) @ self._postings
        replies, askers = products.indices, rows.repeat(np.diff(products.indptr))
        topics = self._topics.take(replies)
        is_open = (self._first_rows.take(replies) <= askers) & self._corpus.may_match(
            askers, topics
        )
        # Positive floats sort as their bits do. With the topic after them, ties fall one way.
        keys = (products.data.view(np.int32).astype(np.int64) << 32 | topics) * is_open
        best = np.zeros((len(rows), count), np.int64)
        for line, (start, stop) in enumerate(pairwise(products.indptr.tolist())):
            if kept := min(count, stop - start):
                best[line, :kept] = np.partition(keys[start:stop], -kept)[-kept:]
        best = np.sort(best)[:, ::-1]
        similarities = (best >> 32).astype(np.int32).view(np.float32)
        return Found(np.where(best > 0, similarities, -np.inf), best & 2**32 - 1)


class PointerSearch:
    """Finds the topics to which questions like this one were pointed."""

    def __init__(self, corpus: Corpus, threads: Threads, among: np.ndarray | None = None) -> None:
        self._corpus, pointers = corpus, threads.pointers
        kept = slice(None) if among is None else among[pointers.topics]
        self._topics, self._first_rows = pointers.topics[kept], pointers.first_rows[kept]
        ends = corpus.model.search_vectors(
            corpus.records[np.r_[threads.pointed[kept], self._topics]]
        )
        self._vectors = (ends[: len(self._topics)] + ends[len(self._topics) :]) / 2

    def search(self, rows: np.ndarray, count: int) -> Found:
        corpus, askers = self._corpus, rows[:, None]
        products = inner_products(corpus.model.search_vectors(corpus.records[rows]), self._vectors)
        products[(self._first_rows > askers) | ~corpus.may_match(askers, self._topics)] = -np.inf
        topics, starts = np.unique(self._topics, return_index=True)
        best = np.maximum.reduceat(products, starts, axis=1)
        best = np.pad(best, [(0, 0), (0, count)], constant_values=-np.inf)
        return Found(*top_k(best, np.broadcast_to(np.pad(topics, (0, count)), best.shape), count))


def _count_until(times: np.ndarray, dates: Iterable[datetime | None]) -> np.ndarray:
    """How many of the ascending times are no later than each date, or 0 if that is unknown."""
    moments = np.array(list(dates), "datetime64[us]").view(np.int64)
    is_known = (moments != NO_DATE) & (times[-1:].max(initial=NO_DATE) != NO_DATE)
    return np.asarray(times.searchsorted(moments, "right") * is_known)


def columns_of(terms: np.ndarray) -> np.ndarray:
    return (terms.view(np.uint32) >> 32 - COLUMN_BITS).astype(np.int32)


def weighted_terms(records: np.ndarray) -> Terms:
    """The published models and those of format 1 keep no such weights, and so match no words."""
    if "tfidf" not in (records.dtype.names or ()):
        none = np.zeros((len(records), 1), np.int32)
        return Terms(none, none.astype(np.float32), none[:, 0])
    weights = records["tfidf"].astype(np.float32)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True).clip(min=1)
    return Terms(columns_of(records["terms"]), weights, records["title_terms"].copy())


def spans(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions in all of these ranges, and the number of the range that each is in."""
    numbers = np.arange(len(counts)).repeat(counts)
    return np.arange(len(numbers)) + (starts - counts.cumsum() + counts)[numbers], numbers
