"""Match each waiting question with older ones, and save the pairs until the run publishes."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from dedup.config import Config, MatchConfig
from dedup.executors import Executor, map_serially
from dedup.io.batches import progress, sliced
from dedup.job.rerank import Reranking, embed, is_reranked
from dedup.job.stored import load_index_states, save_index_states, stored_records
from dedup.models.base import Adaptation, Model
from dedup.records import IDENTICAL, Verdicts
from dedup.retrieval.corpus import Corpus, IndexFactory
from dedup.retrieval.question_index import QuestionIndex
from dedup.scoring.features import STORED_DTYPE
from dedup.scoring.matcher import DECIMALS, Matcher, Matches
from dedup.store import Store, features, metadata, questions, results
from dedup.store.cache import INDEXES, Cache
from dedup.store.features import PairFeatures
from dedup.store.metadata import Metadata
from dedup.store.schema import State
from dedup.text.tfidf import CorpusStats

RERANKED_BATCH_SIZE = 128  # questions, each of which may cost seconds
ROUNDING_SLACK = 2e-3  # between a stored similarity and the same one computed again


class _BatchResult(NamedTuple):
    newer: np.ndarray  # these four, for each pair to store
    older: np.ndarray
    scores: np.ndarray
    features: np.ndarray  # or none at all, without a linear layer
    kth_similarities: np.ndarray  # for each question
    pairs_scored: int


def match(
    store: Store,
    cache: Cache,
    executor: Executor,
    index: QuestionIndex,
    model: Model,
    stats: CorpusStats,
    reranking: Reranking | None,
    config: Config,
    verdicts: Verdicts,
    learned: Adaptation | None,
) -> int:
    """Returns the number of pairs that were scored. With `learned` weights, features are saved."""
    _reset_if_settings_changed(store, cache, model, config, store.load_metadata())
    with store.writing() as db:
        questions.skip_wordless(db)
        is_waiting = index.has(questions.ids(db, *questions.WAITING))
    if not is_waiting.any():
        return 0

    records = stored_records(store, index, model.record_dtype)
    corpus = Corpus(index, records, model, config.policy)
    matcher = Matcher(corpus, stats, verdicts, config.match, learned)
    _build_indexes(matcher, np.flatnonzero(is_waiting), cache, config.match, len(index))
    is_waiting[_mark_displaced_stale(store, corpus, ~is_waiting)] = True

    def reranked_batches(rows: np.ndarray) -> Iterator[tuple[np.ndarray, _BatchResult]]:
        for batch in sliced(rows, min(config.match.batch_size, RERANKED_BATCH_SIZE)):
            assert reranking
            candidates = matcher.retrieve_for_reranking(batch)
            embeddings = embed(store, index, candidates.record_rows, reranking.reranker, stats)
            yield batch, _to_store(matcher.rerank(candidates, reranking.reranker, embeddings))

    reranked, pairs_scored = is_waiting & is_reranked(store, index, reranking), 0
    batches = sliced(np.flatnonzero(is_waiting & ~reranked), config.match.batch_size)
    # Only this thread may load records, so workers help only once all are in memory.
    map_batches = executor.map_tensors if records.is_complete else map_serially
    plain = map_batches(partial(_match_batch, matcher), batches)
    with progress("Matching", total=int(is_waiting.sum())) as bar:
        for rows, found in chain(plain, reranked_batches(np.flatnonzero(reranked))):
            ends = index.ids_of(found.newer), index.ids_of(found.older)
            kth = dict(zip(index.ids_of(rows), found.kth_similarities.tolist(), strict=True))
            with store.writing() as db:
                results.save_pending(db, kth, zip(*ends, found.scores.tolist(), strict=True))
                if learned:
                    features.replace(db, kth, _features_to_store(ends, found))
            pairs_scored += found.pairs_scored
            bar.update(len(rows))
    return pairs_scored


def _match_batch(matcher: Matcher, rows: np.ndarray) -> _BatchResult:
    return _to_store(matcher.match(rows))


def _to_store(found: Matches) -> _BatchResult:
    rows, kept = found.rows, found.is_stored
    pairs = rows[kept.nonzero()[0]], found.older[kept], found.scores[kept].round(DECIMALS)
    values = found.features[kept] if found.features.size else np.empty(0)
    return _BatchResult(*pairs, values, found.kth_similarities, int(found.is_scored.sum()))


def _features_to_store(
    ends: tuple[list[str], list[str]], found: _BatchResult
) -> Iterator[PairFeatures]:
    rows = zip(*ends, found.scores, found.features.astype(STORED_DTYPE), strict=True)
    for question, original, score, values in rows:
        if score < IDENTICAL:
            yield PairFeatures(question, original, values.tobytes())


def _reset_if_settings_changed(
    store: Store, cache: Cache, model: Model, config: Config, previous: Metadata
) -> None:
    settings = config.match.model_dump(include={"rerank", "search", "shortcuts"})
    settings["candidates"] = config.match.candidates or model.candidates
    settings |= config.policy.model_dump(include={"within_category", "max_age_gap_days"})
    if previous.matcher is None or settings != {"shortcuts": True} | previous.matcher:
        cache.forget(INDEXES)
        with store.writing() as db:
            questions.mark_all_stale(db)
            metadata.save(db, matcher=settings)


def _build_indexes(
    matcher: Matcher, rows: np.ndarray, cache: Cache, config: MatchConfig, forum_size: int
) -> None:
    """Start from the cached search indexes, and cache them again if they changed."""
    factory = IndexFactory(config.search == "auto", load_index_states(cache))
    matcher.build_indexes(rows, factory)
    if factory.has_changed:
        save_index_states(cache, factory.states, forum_size)


def _mark_displaced_stale(store: Store, corpus: Corpus, is_matched: np.ndarray) -> np.ndarray:
    """Find the matched rows whose candidates a new or edited older question would now be among."""
    index = corpus.questions
    with store.reading() as db:
        arrivals = np.flatnonzero(index.has(questions.ids(db, State.ARRIVED)))
    near, similarities = corpus.near_arrivals(arrivals, is_matched)
    with store.writing() as db:
        stored = questions.kth_similarities(db, ids := index.ids_of(near))
        kth = np.array([stored.get(key, -1) for key in ids])
        displaced: np.ndarray = near[similarities >= kth - ROUNDING_SLACK]
        questions.mark_stale(db, index.ids_of(displaced))
        questions.advance(db, [State.ARRIVED], State.STALE)
    return displaced
