"""What the suggestion score reads of a question and its candidates, as of the question's date.

Whether a reply was accepted, and votes, have no date. So they are not read.
"""

from typing import NamedTuple

import numpy as np

from dedup.retrieval.corpus import Corpus
from dedup.retrieval.threads import COLUMNS, Terms, Threads, spans
from dedup.scoring.suggestion_weights import FEATURES

MAX_REPLIES = 30  # of a topic, whose words are read
OPENING_POST_WEIGHT = 2  # a word in it counts as so many in replies
# As in BM25, a term's count saturates, and a longer thread needs a higher count.
SATURATION, SATURATION_PER_POST = 1, 0.1
RECENT_HALF_LIFE, LASTING_HALF_LIFE = 1000, 4000  # of a pointer, in questions asked since
MIN_DISTANCE = 1e-4  # between two posts, as a share of the forum
EPSILON = 1e-6

Features = dict[str, np.ndarray]


class Embeddings(NamedTuple):
    vectors: np.ndarray  # at unit length, or zero for a question that the model has not read
    unrelated: float  # the cosine of two unrelated texts


class Posts(NamedTuple):
    """Some questions, with their candidates and the questions that were pointed to those."""

    rows: np.ndarray  # ascending; the other fields have a line for each
    tower: Embeddings
    reranker: Embeddings | None
    terms: Terms


class _Lines(NamedTuple):
    """Where one question's posts are among the `Posts`."""

    question: int
    topics: np.ndarray
    pointed: np.ndarray  # the questions that were pointed to those topics
    targets: np.ndarray  # for each of these, the number of its topic; ascending


class FeatureMaker:
    def __init__(self, corpus: Corpus, threads: Threads, posts: Posts) -> None:
        self._corpus, self._threads, self._posts = corpus, threads, posts
        # For each term, its number among those of the question at hand, from 1, or else 0.
        self._slots = np.zeros(COLUMNS, np.uint8)

    def features(self, row: int, topics: np.ndarray, is_reranked: bool) -> np.ndarray:
        """A line for each of the row's candidates, in the order of FEATURES."""
        values = np.zeros((len(topics), len(FEATURES)), np.float32)
        if not len(topics):
            return values
        pointers, targets = spans(*self._threads.pointers.visible(topics, row))
        pointed, line_of = self._threads.pointed[pointers], self._posts.rows.searchsorted
        lines = _Lines(int(line_of(row)), line_of(topics), line_of(pointed), targets)
        replies = self._threads.replies.visible(topics, row)

        found = _meaning(self._posts.tower, lines)
        if is_reranked and (reranker := self._posts.reranker):
            # As corrections of the tower's, which are simply zero where there is no embedding.
            is_read = reranker.vectors[lines.topics].any(axis=1)
            for name, second in _meaning(reranker, lines).items():
                found[f"reranked_{name}"] = (second - found[name]) * is_read
        found |= self._wording(lines, *replies)
        found |= self._history(row, topics, pointed, targets, *replies)
        for name, column in found.items():
            values[:, FEATURES.index(name)] = column
        return values

    def _wording(self, lines: _Lines, first_replies: np.ndarray, counts: np.ndarray) -> Features:
        """How well the question's terms match each topic's opening post, replies and pointers."""
        columns, weights, title_counts = self._posts.terms
        size, count = len(lines.topics), np.count_nonzero(weights[lines.question])
        own, width = columns[lines.question, :count], count + 1
        by_post, by_title = np.zeros((2, width), np.float32)
        by_post[1:] = weights[lines.question, :count]
        title = own[: title_counts[lines.question]]
        by_title[1 : len(title) + 1] = self._threads.idf[title]
        by_title /= max(np.sqrt(by_title @ by_title), EPSILON)

        replies, reply_topics = spans(first_replies, counts.clip(max=MAX_REPLIES))
        terms = self._threads.terms[replies]
        self._slots[own] = np.arange(1, width)
        in_topics = self._slots.take(columns[lines.topics])
        in_pointed = self._slots.take(columns[lines.pointed])
        in_replies = self._slots.take(terms.indices)
        self._slots[own] = 0
        hits = np.flatnonzero(in_replies != 0)
        hit_replies = np.arange(len(replies)).repeat(np.diff(hits.searchsorted(terms.indptr)))
        in_replies, hit_weights = in_replies[hits], terms.data[hits]

        # In how many of each thread's posts each of the question's terms is.
        cells = reply_topics[hit_replies] * width + in_replies
        cells = np.append(cells, lines.targets[:, None] * width + in_pointed)
        frequencies = np.bincount(cells, minlength=size * width).reshape(size, width)
        frequencies[np.arange(size)[:, None], in_topics] += OPENING_POST_WEIGHT
        posts = np.bincount(np.append(reply_topics, lines.targets), minlength=size)
        saturated = frequencies / (frequencies + SATURATION + SATURATION_PER_POST * posts[:, None])

        found = {"wording": np.sqrt(np.vecdot(by_post.take(in_topics), weights[lines.topics]))}
        for name, query in (("wording", by_post), ("title_wording", by_title)):
            cosines = np.bincount(hit_replies, hit_weights * query.take(in_replies), len(replies))
            found[f"reply_{name}"] = np.sqrt(np.bincount(reply_topics, cosines**2, size))
            found[f"thread_{name}"] = np.sqrt(saturated @ query**2)
        return found

    def _history(
        self,
        row: int,
        topics: np.ndarray,
        pointed: np.ndarray,
        targets: np.ndarray,
        first_replies: np.ndarray,
        counts: np.ndarray,
    ) -> Features:
        """Time is counted in questions, so that it suits any forum's pace and needs no dates."""
        threads, places, authors = (
            self._threads,
            self._corpus.places,
            self._corpus.questions.authors,
        )
        ends, has_replies = first_replies + counts, counts > 0
        answers = threads.answers_before[ends] - threads.answers_before[first_replies]
        replied = np.zeros(len(topics), np.int64)
        replied[has_replies] = threads.last_places[ends[has_replies] - 1] - 1

        def distance(older: np.ndarray) -> np.ndarray:
            return np.asarray(np.log((places[row] - older) / places[row] + MIN_DISTANCE))

        def pointers(half_life: int) -> np.ndarray:
            decayed = np.exp2((places[pointed] - places[row]) / half_life)
            return np.asarray(np.log1p(np.bincount(targets, decayed, len(topics))))

        return {
            "replies": np.log1p(answers),
            "recent_pointers": pointers(RECENT_HALF_LIFE),
            "lasting_pointers": pointers(LASTING_HALF_LIFE),
            "posts_apart": distance(places[topics]),
            "posts_since_reply": distance(np.maximum(replied, places[topics])),
            "same_author": (authors[topics] == authors[row]) & (authors[row] != 0),
            "bias": np.ones(len(topics)),
        }


def _meaning(embeddings: Embeddings, lines: _Lines) -> Features:
    """Cosines, rescaled so that unrelated texts have 0 under any model."""
    vectors, unrelated = embeddings
    question, topics = vectors[lines.question], vectors[lines.topics]
    meaning = topics @ question - unrelated
    mean = topics.sum(axis=0) / max(np.vecdot(topics, topics).sum(), 1)

    # The cosine with the sum of a topic and all the questions that were pointed to it.
    with_pointed = meaning / (1 - unrelated)
    if len(lines.pointed):
        pointed = vectors[lines.pointed]
        targets = np.unique(lines.targets)
        is_member = (lines.targets == targets[:, None]).astype(np.float32)
        sums = topics[targets] + is_member @ pointed
        counts = 1 + is_member @ np.vecdot(pointed, pointed)
        squares = (np.vecdot(sums, sums) - unrelated * counts**2).clip(min=1 - unrelated)
        products = sums @ question - unrelated * counts
        with_pointed[targets] = products / np.sqrt(squares * (1 - unrelated))
    return {
        "meaning": meaning / (1 - unrelated),
        "pointed_meaning": with_pointed,
        "centrality": (topics @ mean - unrelated) / (1 - unrelated),
    }
