"""A store's own forum as evaluation data, and `dedup evaluate` on it."""

from bisect import bisect_left
from dataclasses import asdict
from itertools import chain
from typing import Any

import numpy as np
import sqlalchemy as sa

from dedup.config import Config
from dedup.errors import InputError
from dedup.evaluation.backtest import encode_all, match_all, measure
from dedup.evaluation.labels import Labels
from dedup.io.keys import packed, unpacked
from dedup.job.ingest import load_index
from dedup.job.stored import load_index_states, stored_records
from dedup.models.base import Model
from dedup.models.bundle import load_ranker
from dedup.models.info import DEFAULT_MODEL
from dedup.records import Snapshot, now
from dedup.retrieval.corpus import Corpus, IndexFactory
from dedup.retrieval.question_index import QuestionIndex
from dedup.retrieval.vectors import EmbeddingCache
from dedup.scoring.matcher import Matcher
from dedup.store import Store, encodings, metadata, open_store, questions, verdicts, views
from dedup.store.cache import Cache
from dedup.store.verdicts import VerdictLog
from dedup.text.tfidf import CorpusStats


def evaluate_forum(config: Config) -> dict[str, Any]:
    """Backtest the period that has verdicts. The store keeps the result, for the report."""
    with open_store(config.store_url) as store:
        previous, log = store.load_metadata(), store.load_verdicts()
        name = config.match.model or previous.model or DEFAULT_MODEL
        model = load_ranker(name, config.match.device)
        with store.reading() as db:
            binding = verdicts.binding(db, log)
        if not any(binding.values()):
            raise InputError(
                "The store has no confirmed duplicates to measure by. Import a reviewed export "
                "or past closures with `dedup import`, or give --pairs FILE."
            )
        cache = Cache(store, config.store.cache)
        index = load_index(store, cache, save=False)
        with store.reading() as db:
            stats, is_encoded = _load_stats(db, len(index)), _is_encoded(db, model)
        closures = binding.keys() - log.reviewed().keys()
        labels = Labels.of(index.row_of(chain(*binding)), binding, closures, len(index))
        rows = _unlearned(index, labels, model)

        if is_encoded:
            records = stored_records(store, index, model.record_dtype)
        else:
            with store.reading() as db:
                texts = questions.texts(db, unpacked(index.ids))
            records = EmbeddingCache.of(encode_all(model, texts, stats))
        matcher = Matcher(
            Corpus(index, records, model, config.policy), stats, binding, config.match
        )
        states = load_index_states(cache) if is_encoded else None
        matcher.build_indexes(rows, IndexFactory(config.match.search == "auto", states or None))
        matches = match_all(matcher, rows, in_threads=records.is_complete)
    default_threshold = previous.threshold if model.name == previous.model else model.threshold
    result = asdict(measure(matches, labels, config.match.threshold or default_threshold))
    facts = {
        "model": model.name,
        "evaluated_at": str(now()),
        **result.pop("at_threshold"),
        **result,
    }
    facts["skips_learned"] = int(rows[0]) > labels.period.start
    with open_store(config.store_url) as store, store.writing() as db:
        metadata.save(db, evaluation=facts)
    return facts


def _unlearned(index: QuestionIndex, labels: Labels, model: Model) -> np.ndarray:
    """The rows of the period with verdicts, but for those that the model has learned from."""

    def is_new(row: int) -> bool:
        return not model.has_learned_from(index.ids[row].decode(), index.dates[row].item())

    rows = np.asarray(labels.period[bisect_left(labels.period, True, key=is_new) :], np.int64)
    if not (labels.groups[rows] != rows).any():
        raise InputError(
            f"No confirmed duplicate is left that {model.name} has not learned from. "
            "Import newer verdicts, or name another --model."
        )
    return rows


def _load_stats(db: sa.Connection, forum_size: int) -> CorpusStats:
    if not forum_size or not (saved := encodings.load_stats(db)):
        raise InputError("The store has no questions yet. Do `dedup run` first.")
    return CorpusStats.from_bytes(saved)


def _is_encoded(db: sa.Connection, model: Model) -> bool:
    is_behind = questions.count(db, *questions.WAITING)
    return metadata.load(db).encoder == model.fingerprint and not is_behind


def load_forum(
    store: Store, model: Model, log: VerdictLog, max_questions: int | None = None
) -> tuple[Snapshot, CorpusStats, np.ndarray]:
    """The forum, its statistics and its records: the stored ones, if they are this model's."""
    with store.reading() as db:
        forum = views.snapshot(db, log, max_questions)
        stats = _load_stats(db, len(forum.entries))
        if _is_encoded(db, model):
            digests = packed(entry.text_digest for entry in forum.entries)
            return forum, stats, encodings.load(db, model.record_dtype, digests)
    return forum, stats, encode_all(model, forum.texts, stats)
