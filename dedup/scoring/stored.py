"""A store's forum as the matcher needs it, for `run`, `similar` and `evaluate` alike."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import sqlalchemy as sa

from dedup.config import Config
from dedup.errors import InputError
from dedup.io.keys import is_among, packed, unpacked
from dedup.models.base import Model
from dedup.models.transformer import Reranker
from dedup.records import Text
from dedup.retrieval.corpus import Corpus
from dedup.retrieval.question_index import QuestionIndex
from dedup.retrieval.retriever import IndexFactory, IndexState
from dedup.retrieval.threads import Threads
from dedup.retrieval.vectors import RecordCache
from dedup.scoring.features import text_alone
from dedup.scoring.matcher import Matcher, Reranking
from dedup.scoring.settings import learned_weights
from dedup.scoring.suggester import Suggester
from dedup.store import Store, dependencies, encodings, metadata, questions, replies, schema
from dedup.store.cache import INDEXES, QUESTION_INDEX, RERANKER_INDEXES, Cache
from dedup.store.schema import State
from dedup.store.verdicts import VerdictLog
from dedup.text.digests import text_digest
from dedup.text.tfidf import CorpusStats

INCREMENTAL_SHARE = 0.05  # of the forum; after more changes, reading it all is as quick


def load_index(store: Store, cache: Cache, *, save: bool) -> QuestionIndex:
    """Load the index of questions that have words, from the cache if few have changed since.

    A run saves its index before it publishes a change, so only an unpublished question can differ.
    """
    cached = QuestionIndex.restore(cache.load(QUESTION_INDEX))
    edited = [state for state in questions.UNPUBLISHED if state != State.TOUCHED]
    with store.reading() as db:
        if not cached or questions.count(db, *edited) > INCREMENTAL_SHARE * len(cached):
            index = QuestionIndex.of(questions.entries(db))
        elif changed := list(questions.ids(db, *edited)):
            edited.remove(State.REMOVED)
            arrivals = QuestionIndex.of(questions.entries(db, *edited))
            is_kept = ~cached.has(changed)
            kept = cached if is_kept.all() else cached.take(is_kept)
            index = kept.inserted(arrivals, kept.older_counts(arrivals))
        else:
            return cached
    if save:
        cache.save(QUESTION_INDEX, vars(index), len(index))
    return index


def load_stats(db: sa.Connection) -> CorpusStats:
    if not (saved := encodings.load_stats(db)):
        raise InputError("The store has no questions yet. Do `dedup run` first.")
    return CorpusStats.from_bytes(saved)


def has_records_of(db: sa.Connection, model: Model) -> bool:
    return bool(metadata.load(db).inputs.get("records", {}).get("model") == model.fingerprint)


def unencoded_rows(db: sa.Connection, index: QuestionIndex) -> np.ndarray:
    """The rows whose texts have no record yet. Only a waiting question's can lack one."""
    rows = np.flatnonzero(index.has(questions.ids(db, *questions.WAITING)))
    if not encodings.count(db):
        return rows
    done = packed(encodings.existing(db, unpacked(np.unique(index.digests[rows]))))
    return np.asarray(rows[~is_among(index.digests[rows], done)])


class StoredForum:
    """The stored questions of an index, with their records loaded as the search asks for them."""

    def __init__(
        self,
        store: Store,
        cache: Cache,
        config: Config,
        model: Model,
        index: QuestionIndex,
        *,
        is_writer: bool = False,
        records: np.ndarray | None = None,
        query: Text | None = None,
    ) -> None:
        """Only a run `is_writer`, and builds search indexes to be saved.

        `records` take the place of the stored ones, for another model than the store's. A `query`
        becomes the last row, as if it were asked now.
        """
        self._store, self._config, self._cache = store, config, cache
        self._is_writer, self._query = is_writer, query
        self._factories: dict[str, IndexFactory] = {}
        self.count = config.match.candidates or model.candidates
        with store.reading() as db:
            self.stats = load_stats(db)
            self.departures = QuestionIndex.of(dependencies.load_departures(db))
        returned = index.ids[is_among(index.ids, self.departures.ids)]
        self.has_returned = is_among(self.departures.ids, returned)
        vacancies = index.older_counts(self.departures.take(~self.has_returned))
        self.index = index = index.with_query(text_digest(query)) if query else index
        if records is None:
            factory = self._factory(INDEXES, model)
            loaded = self._stored(schema.encodings, model.record_dtype, np.ones(len(index), bool))
        else:
            factory, loaded = None, RecordCache.of(records)
        if query:
            loaded.put(np.array([len(index) - 1]), model.encode([query], self.stats))
        self.corpus = Corpus(index, loaded, model, config.policy, factory, bool(query), vacancies)

    def build_indexes(self, rows: np.ndarray) -> None:
        """Prepare the tower's search for these rows."""
        self.corpus.tower.build_indexes(self.corpus.categories[rows], self.count)

    def is_wanted(self) -> np.ndarray:
        """For each row, whether it is to be reranked. A query always is."""
        since = self._config.match.rerank_since
        if not since:
            return np.ones(len(self.index), bool)
        with self._store.reading() as db:
            is_wanted = self.index.has(questions.ids_asked_since(db, since))
        is_wanted[self.corpus.size :] = True
        return is_wanted

    def is_read(self) -> np.ndarray:
        """For each row, whether the store has the reranker's embedding of its text."""
        with self._store.reading() as db:
            read = packed(encodings.digests(db, schema.reranker_embeddings))
        return is_among(self.index.digests, read)

    def reranking(self, reranker: Reranker, needed: np.ndarray | None = None) -> Reranking:
        """With the stored embeddings. The `needed` rows that have none are read, but not saved."""
        is_read = self.is_read()
        embeddings = self._stored(schema.reranker_embeddings, reranker.embedding_dtype, is_read)
        if needed is not None and len(unread := needed[~is_read[needed]]):
            with self._store.reading() as db:
                texts = questions.texts(db, self.index.ids_of(unread[unread < self.corpus.size]))
            texts += [self._query] if self._query and unread[-1] == self.corpus.size else []
            embeddings.put(unread, reranker.encode(texts, self.stats))
            is_read[unread] = True
        factory = self._factory(RERANKER_INDEXES, self.corpus.model)
        return Reranking(self.corpus, reranker, embeddings, is_read, self.is_wanted(), factory)

    def matcher(self, log: VerdictLog, reranking: Reranking | None) -> Matcher:
        """A matcher with these verdicts, and the weights that were learned from them."""
        config, model = self._config, self.corpus.model
        with self._store.reading() as db:
            stored = metadata.load(db)
            weights = learned_weights(db, config, stored, model.fingerprint, log.reviewed())
        if config.learn.auto:  # the features are wanted before any weights are learned
            weights = weights or model.adaptation or text_alone(model.name)
        return Matcher(self.corpus, self.stats, log.in_force(), config.match, weights, reranking)

    def suggester(self, reranking: Reranking | None) -> Suggester:
        """A suggester with the store's replies. It reranks the questions that the matcher did."""
        removed = self.departures.times[~self.has_returned]
        with self._store.reading() as db:
            size, pointers = metadata.load(db).inputs["statistics"]["size"], replies.pointers(db)
            threads = Threads(self.index, replies.terms(db), pointers, self.stats, size, removed)
            is_reranked = self.index.has(dependencies.reranked_ids(db) if reranking else ())
        return Suggester(self.corpus, threads, reranking, is_reranked)

    def save_indexes(self) -> None:
        for name, factory in self._factories.items():
            if factory.has_changed:
                arrays = {
                    f"{partition}.{part}": array
                    for partition, state in factory.states.items()
                    for part, array in state.items()
                }
                self._cache.save(name, arrays, len(self.index))

    def _factory(self, name: str, model: Model) -> IndexFactory:
        states: dict[int, IndexState] = defaultdict(dict)
        for key, array in (self._cache.load(name) or {}).items():
            partition, _, part = key.partition(".")
            states[int(partition)][part] = array
        may_approximate = self._config.match.search == "auto"
        self._factories[name] = IndexFactory(model.device, may_approximate, states, self._is_writer)
        return self._factories[name]

    def _stored(self, table: sa.Table, dtype: np.dtype, is_stored: np.ndarray) -> RecordCache:
        """A row that is not stored reads as zeros."""

        def load(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            stored, lacking = np.flatnonzero(is_stored[rows]), np.flatnonzero(~is_stored[rows])
            yield lacking, np.zeros(len(lacking), dtype)
            with self._store.reading() as db:
                digests = self.index.digests[rows[stored]]
                for places, records in encodings.load_batches(db, dtype, digests, table=table):
                    yield stored[places], records

        return RecordCache(len(self.index), dtype, load)
