"""Match the questions of one source against those of another, in memory and without a store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from dedup.config import Config, Policy
from dedup.errors import InputError
from dedup.evaluation.backtest import encode_all, match_all
from dedup.executors.local import LocalExecutor
from dedup.io.batches import batched, progress
from dedup.job.context import Models
from dedup.job.ingest import MAX_FIELD_LENGTH
from dedup.job.policy import PolicyFilter
from dedup.models.base import Model
from dedup.records import IDENTICAL, Entry, Pair, Question, Text, age_order
from dedup.retrieval.corpus import Corpus
from dedup.retrieval.vectors import RecordCache
from dedup.scoring.matcher import (
    ALWAYS_STORED,
    DECIMALS,
    MAX_MODEL_SCORE,
    MIN_STORED_SCORE,
    Matcher,
    Matches,
    Reranking,
)
from dedup.scoring.settings import with_remembered_models
from dedup.sources import Source
from dedup.store.metadata import Metadata
from dedup.store.views import Post, excerpt
from dedup.text.boilerplate import has_words
from dedup.text.digests import digest, text_digest
from dedup.text.markup import clean, one_line
from dedup.text.tfidf import CorpusStats, sample_evenly

BATCH_SIZE = 2048
MAX_MATCHES = 100  # of one question, however many copies of a text the other source has


class Item(NamedTuple):
    """A question that has been read and cleaned."""

    post: Post
    text: Text
    digest: str
    category: str


class Match(NamedTuple):
    question: Post
    original: Post
    score: float


@dataclass(frozen=True)
class Comparison:
    matches: list[list[Match]]  # for each new question, best first; the best-matched comes first
    threshold: float

    def pairs(self, lowest: float) -> list[Pair]:
        """List the pairs that a run would store and that score so much, best first."""
        kept = (
            Pair(match.question.id, match.original.id, match.score)
            for matches in self.matches
            for rank, match in enumerate(matches)
            if match.score >= lowest and (rank < ALWAYS_STORED or match.score >= MIN_STORED_SCORE)
        )
        return sorted(kept, key=lambda pair: -pair.score)


def read_items(source: Source, policy: Policy) -> list[Item]:
    """Read the public questions that have words, oldest first, under the same guards as a run."""
    admitted, questions = PolicyFilter(policy, ()), dict[str, Question]()
    with closing(source.questions()) as found:
        for question in progress("Reading", filter(admitted.admits, found)):
            if questions.setdefault(question.id, question) != question:
                raise InputError(
                    f"Two different questions have the id {question.id}. Ids must be unique."
                )
    source.warnings.extend(admitted.check(saw_all=True, has_categories=False))
    by_age = sorted(questions.values(), key=lambda found: age_order(found.id, found.created_at))
    size = sum(len(question.body) for question in by_age)
    cleaned = LocalExecutor().map_python(_cleaned, batched(by_age, BATCH_SIZE), size)
    return [item for _, items in cleaned for item in items]


def _cleaned(questions: Sequence[Question]) -> list[Item]:
    items = []
    for question, text in zip(questions, map(clean, questions), strict=True):
        if has_words(text):
            url = one_line(question.url[:MAX_FIELD_LENGTH])
            post = Post(question.id, text.title, excerpt(text.body), question.created_at, url)
            items.append(Item(post, text, text_digest(text), "".join(question.categories[:1])))
    return items


def compare(new: list[Item], old: list[Item], config: Config) -> Comparison:
    """Give each new question its best matches among all the old ones, whatever their dates."""
    config = with_remembered_models(config, Metadata())
    models, named = Models(config, Metadata()), config.match.threshold
    threshold = named if isinstance(named, float) else models.ranker.threshold
    if not (new and old):
        return Comparison([], threshold)

    def key(item: Item) -> tuple[str, str]:
        return item.digest, item.category if config.policy.within_category else ""

    copies = defaultdict[tuple[str, str], list[Item]](list)
    for item in old:
        copies[key(item)].append(item)
    distinct = [items[0] for items in copies.values()]
    found = _match(new, distinct, config, models)

    def matches_of(line: int, item: Item) -> Iterator[Match]:
        exists = found.exists[line]
        rows, scores = found.older[line, exists].tolist(), found.scores[line, exists].tolist()
        score_of = {key(distinct[row]): score for row, score in zip(rows, scores, strict=True)}
        if key(item) in copies:
            score_of[key(item)] = IDENTICAL
        for text in sorted(score_of, key=lambda text: -score_of[text]):
            score = round(score_of[text], DECIMALS)
            yield from (Match(item.post, copy.post, score) for copy in copies[text])

    lists = (list(islice(matches_of(*numbered), MAX_MATCHES)) for numbered in enumerate(new))
    return Comparison(sorted(filter(None, lists), key=lambda best: -best[0].score), threshold)


def _match(new: list[Item], old: list[Item], config: Config, models: Models) -> Matches:
    """Only the old questions feed the word statistics, so no new one changes another's scores."""
    model, texts = models.ranker, [item.text for item in chain(old, new)]
    stats = CorpusStats.fit(sample_evenly(texts[: len(old)]))
    stats = replace(stats, gap_log_odds=np.zeros(1))  # two forums have no common order of posts
    # The two sources' ids may clash, so rows stand in for them. They do for the digests too, as a
    # question that has an exact copy should get its other matches as well.
    entries = (
        Entry(str(row), None, digest(row), item.category)
        for row, item in enumerate(chain(old, new))
    )
    policy = Policy(within_category=config.policy.within_category)
    corpus = Corpus.of(entries, encode_all(model, texts, stats), model, policy, queries=len(new))
    reranking = None
    if reranker := models.reranker:
        batches = progress("Reranking", list(batched(texts, BATCH_SIZE)), unit="batches")
        embeddings = np.concatenate([reranker.encode(batch, stats) for batch in batches])
        reranking = Reranking(corpus, reranker, RecordCache.of(embeddings))
    matcher = Matcher(corpus, stats, {}, config.match, reranking=reranking)
    return match_all(matcher, np.arange(len(old), len(texts)), in_threads=not reranking)


def score_pairs(model: Model, pairs: Sequence[tuple[Text, Text]]) -> np.ndarray:
    """Score each pair by itself. With no forum to learn from, the model's own word counts serve."""
    stats, scores = CorpusStats.fit([]), np.zeros(len(pairs))
    for start in range(0, len(pairs), BATCH_SIZE):
        sides = zip(*pairs[start : start + BATCH_SIZE], strict=True)
        records = [model.encode(texts, stats) for texts in sides]
        scores[start : start + BATCH_SIZE] = model.classify(*records)
    scores = scores.clip(max=MAX_MODEL_SCORE).round(DECIMALS)
    scores[[text_digest(first) == text_digest(second) for first, second in pairs]] = IDENTICAL
    scores[[not all(map(has_words, pair)) for pair in pairs]] = 0
    return scores
