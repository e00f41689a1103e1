"""What the suggestion score reads of a question and its candidates, as of the question's date.

Whether a reply was accepted, and votes, have no date. So they are not read.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dedup.models.encoder import unit
from dedup.retrieval.corpus import Corpus
from dedup.retrieval.threads import COLUMNS, Threads, spans, weighted_terms
from dedup.scoring.matcher import Reranking
from dedup.scoring.suggestion_weights import FEATURES

MAX_POSTS = 20  # of a topic's replies, and of the questions pointed to it, whose words are read
OPENING_POST_WEIGHT = 2  # a word in it counts as so many in replies
# As in BM25, a term's count saturates, and a longer thread needs a higher count.
SATURATION, SATURATION_PER_POST = 1, 0.1
RECENT_HALF_LIFE, LASTING_HALF_LIFE = 1000, 4000  # of a pointer, in questions asked since
MIN_DISTANCE = 1e-4  # between two posts, as a share of the forum

Features = dict[str, np.ndarray]  # by name, with a value for each pair


class Pairs(NamedTuple):
    """Some questions' candidates, one question's after another's."""

    rows: np.ndarray  # of the questions
    counts: np.ndarray  # of their candidates
    lines: np.ndarray  # for each pair, its question's place in `rows`
    topics: np.ndarray
    # For each pair, where its topic's replies start in `Threads`, and how many the question sees.
    first_replies: np.ndarray
    reply_counts: np.ndarray
    first_pointers: np.ndarray
    pointer_counts: np.ndarray


class FeatureMaker:
    """Holds what is needed of a batch of questions, their candidates, and those pointed to them."""

    def __init__(
        self,
        corpus: Corpus,
        threads: Threads,
        reranking: Reranking | None,
        rows: np.ndarray,
        topics: np.ndarray,
    ) -> None:
        self._corpus, self._threads = corpus, threads
        self._pointers, targets = spans(*threads.pointers.visible(topics, rows[-1]))
        needed = np.unique(np.r_[rows, topics, threads.pointed[self._pointers]])
        self._positions = np.zeros(len(corpus.questions), np.int32)
        self._positions[needed] = np.arange(len(needed))
        records = corpus.records[needed]
        self._terms = weighted_terms(records)
        is_telling = (self._terms.weights > 0) & (threads.idf[self._terms.columns] > 0)
        self._sparse_terms = self._terms.sparse(is_telling)
        # For each term, its number among those of the question at hand, from 1, or else 0.
        self._slots = np.zeros(COLUMNS, np.uint8)

        ends = self._at(threads.pointed[self._pointers]), self._at(topics[targets])
        # Where a transformer is the model itself, its config says what unrelated texts score.
        unrelated = getattr(corpus.model.config, "unrelated", None) or 0
        self._tower = _Embeddings(corpus.model.vectors(records), unrelated, *ends)
        self._reranker = None
        if reranking:
            vectors = unit(reranking.embeddings[needed]["vector"])
            vectors *= reranking.is_searched[needed, None]
            unrelated = reranking.reranker.settings.unrelated or 0
            self._reranker = _Embeddings(vectors, unrelated, *ends)

    def features(
        self, rows: np.ndarray, counts: np.ndarray, topics: np.ndarray, is_reranked: np.ndarray
    ) -> np.ndarray:
        """A line for each pair, in the order of FEATURES. Each row has `counts` of the topics."""
        lines, threads = np.arange(len(rows)).repeat(counts), self._threads
        replies = threads.replies.visible(topics, rows[lines])
        pointers = threads.pointers.visible(topics, rows[lines])
        pairs = Pairs(rows, counts, lines, topics, *replies, *pointers)
        last_pointers = self._pointers.searchsorted(pairs.first_pointers + pairs.pointer_counts - 1)
        positions = self._at(rows), self._at(topics), last_pointers

        found = self._tower.meaning(pairs, *positions)
        if self._reranker:
            is_known = self._reranker.is_read[positions[1]] & is_reranked[lines]
            for name, second in self._reranker.meaning(pairs, *positions).items():
                found[f"reranked_{name}"] = _centred(second, lines, is_known)
                found[f"replaced_{name}"] = _centred(found[name], lines, is_known)
        found |= self._wording(pairs) | self._history(pairs)
        values = np.zeros((len(topics), len(FEATURES)), np.float32)
        for name, column in found.items():
            values[:, FEATURES.index(name)] = column
        return values

    def _at(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows are among the batch's vectors and terms."""
        return self._positions.take(rows)

    def _wording(self, pairs: Pairs) -> Features:
        """How well each question's terms match its topics' opening posts, replies and pointers."""
        threads, lines, size = self._threads, pairs.lines, len(pairs.topics)
        columns, by_post, title_counts = (part[self._at(pairs.rows)] for part in self._terms)
        width = columns.shape[1]
        by_title = unit(threads.idf[columns] * (np.arange(width) < title_counts[:, None]))
        own = [terms[weights > 0] for terms, weights in zip(columns, by_post, strict=True)]

        reply_counts = pairs.reply_counts.clip(max=MAX_POSTS)
        replies, reply_pairs = spans(pairs.first_replies, reply_counts)
        pointer_counts = pairs.pointer_counts.clip(max=MAX_POSTS)
        pointers, pointer_pairs = spans(pairs.first_pointers, pointer_counts)
        pointed = self._at(threads.pointed[pointers])
        in_topics = self._shared(own, self._sparse_terms[self._at(pairs.topics)], lines)
        in_replies = self._shared(own, threads.terms[replies], lines[reply_pairs])
        in_pointed = self._shared(own, self._sparse_terms[pointed], lines[pointer_pairs])

        # In how many of each thread's posts each of the question's terms is.
        cells = np.r_[
            (in_topics.posts * width + in_topics.slots).repeat(OPENING_POST_WEIGHT),
            reply_pairs[in_replies.posts] * width + in_replies.slots,
            pointer_pairs[in_pointed.posts] * width + in_pointed.slots,
        ]
        frequencies = np.bincount(cells, minlength=size * width).astype(np.float32)
        frequencies = frequencies.reshape(size, width)
        half_full = SATURATION + SATURATION_PER_POST * (reply_counts + pointer_counts)
        frequencies /= frequencies + half_full[:, None].astype(np.float32)

        found = {"wording": np.sqrt(in_topics.cosines(by_post, lines))}
        for name, query in (("wording", by_post), ("title_wording", by_title)):
            cosines = in_replies.cosines(query, lines[reply_pairs])
            found[f"reply_{name}"] = np.sqrt(np.bincount(reply_pairs, cosines**2, size))
            found[f"thread_{name}"] = np.sqrt(np.vecdot(frequencies, (query**2)[lines]))
        return found

    def _shared(self, own: list[np.ndarray], posts: csr_array, lines: np.ndarray) -> "_Shared":
        """Find in each post the `own` terms of the question on its line. The lines ascend."""
        bounds = posts.indptr[lines.searchsorted(np.arange(len(own) + 1))].tolist()
        slots, numbers = np.empty(posts.nnz, np.uint8), np.arange(1, 256, dtype=np.uint8)
        for terms, start, stop in zip(own, bounds, bounds[1:], strict=False):
            self._slots[terms] = numbers[: len(terms)]
            self._slots.take(posts.indices[start:stop], out=slots[start:stop], mode="clip")
            self._slots[terms] = 0
        hits = np.flatnonzero(slots != 0)
        hit_posts = np.arange(len(lines)).repeat(np.diff(hits.searchsorted(posts.indptr)))
        return _Shared(hit_posts, slots[hits] - 1, posts.data[hits])

    def _history(self, pairs: Pairs) -> Features:
        """Time is counted in questions, so that it suits any forum's pace and needs no dates."""
        threads, places, authors = (
            self._threads,
            self._corpus.places,
            self._corpus.questions.authors,
        )
        rows, topics = pairs.rows[pairs.lines], pairs.topics
        ends, has_replies = pairs.first_replies + pairs.reply_counts, pairs.reply_counts > 0
        answers = threads.answers_before[ends] - threads.answers_before[pairs.first_replies]
        replied = np.zeros(len(topics), np.int64)
        replied[has_replies] = threads.last_places[ends[has_replies] - 1] - 1
        pointers, pointer_pairs = spans(pairs.first_pointers, pairs.pointer_counts)
        ages = places[rows[pointer_pairs]] - places[threads.pointed[pointers]]

        def distance(older: np.ndarray) -> np.ndarray:
            return np.asarray(np.log((places[rows] - older) / places[rows] + MIN_DISTANCE))

        def decayed_pointers(half_life: int) -> np.ndarray:
            counts = np.bincount(pointer_pairs, np.exp2(-ages / half_life), len(topics))
            return np.asarray(np.log1p(counts))

        return {
            "replies": np.log1p(answers),
            "recent_pointers": decayed_pointers(RECENT_HALF_LIFE),
            "lasting_pointers": decayed_pointers(LASTING_HALF_LIFE),
            "posts_apart": distance(places[topics]),
            "posts_since_reply": distance(np.maximum(replied, places[topics])),
            "same_author": (authors[topics] == authors[rows]) & (authors[rows] != 0),
            "bias": np.ones(len(topics)),
        }


def _centred(values: np.ndarray, lines: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Each known value less the mean of those on its line, and zero for the rest.

    So one set of weights serves the pairs that a reranker has read and those that it has not.
    """
    means = np.bincount(lines, values * is_known) / np.bincount(lines, is_known).clip(min=1)
    return np.asarray((values - means[lines]) * is_known)


class _Shared(NamedTuple):
    """Each term that a post shares with its question."""

    posts: np.ndarray
    slots: np.ndarray  # its place among the question's terms
    weights: np.ndarray  # its weight in the post

    def cosines(self, queries: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """Each post's cosine with the query on its line, which has a weight for each slot."""
        products = self.weights * queries.take(lines[self.posts] * queries.shape[1] + self.slots)
        return np.bincount(self.posts, products, len(lines))


class _Embeddings:
    """One model's cosines, rescaled so that unrelated texts have 0 under any model."""

    def __init__(
        self, vectors: np.ndarray, unrelated: float, pointed: np.ndarray, topics: np.ndarray
    ) -> None:
        """The vectors are at unit length, or zero for a question that the model has not read.

        `pointed` and `topics` are the two ends of each pointer, sorted by topic and then by time.
        """
        self._vectors, self._unrelated = vectors, unrelated
        self.is_read = np.asarray(vectors.any(axis=1))

        def totals(values: np.ndarray) -> np.ndarray:
            """For each pointer, the sum over its topic and the questions pointed to it so far."""
            sums, firsts = values[pointed].cumsum(axis=0, dtype=float), topics.searchsorted(topics)
            sums += values[topics] - (sums[firsts] - values[pointed[firsts]])
            return np.asarray(sums, np.float32)

        self._sums, self._counts = totals(vectors), totals(self.is_read)
        squares = np.vecdot(self._sums, self._sums) - unrelated * self._counts**2
        self._norms = np.sqrt((squares / (1 - unrelated)).clip(min=1))

    def meaning(
        self, pairs: Pairs, questions: np.ndarray, topics: np.ndarray, last_pointers: np.ndarray
    ) -> Features:
        cosines, unrelated = np.empty((len(topics), 2), np.float32), self._unrelated
        for question, stop, count in zip(
            questions, pairs.counts.cumsum(), pairs.counts, strict=True
        ):
            theirs = topics[stop - count : stop]
            vectors, is_read = self._vectors[theirs], self.is_read[theirs].astype(np.float32)
            mean = is_read @ vectors / max(np.count_nonzero(is_read), 1)
            cosines[stop - count : stop, 0] = vectors @ self._vectors[question]
            cosines[stop - count : stop, 1] = vectors @ mean
        meaning, centrality = ((cosines - unrelated) / (1 - unrelated)).T

        is_pointed, pointed_meaning = pairs.pointer_counts > 0, meaning.copy()
        last, askers = last_pointers[is_pointed], questions[pairs.lines[is_pointed]]
        products = (
            np.vecdot(self._sums[last], self._vectors[askers]) - unrelated * self._counts[last]
        )
        pointed_meaning[is_pointed] = products / (1 - unrelated) / self._norms[last]
        return {"meaning": meaning, "pointed_meaning": pointed_meaning, "centrality": centrality}
