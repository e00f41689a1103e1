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
from dedup.models.base import Model
from dedup.models.bundle import load_ranker, load_reranker
from dedup.models.info import DEFAULT_MODEL
from dedup.records import Snapshot, now
from dedup.retrieval.question_index import QuestionIndex
from dedup.scoring.matcher import Matcher
from dedup.scoring.settings import as_last_run
from dedup.scoring.stored import StoredForum, has_records_of, load_index, load_stats
from dedup.store import Store, encodings, metadata, open_store, questions, verdicts, views
from dedup.store.cache import Cache
from dedup.store.verdicts import MODERATOR, VerdictLog
from dedup.text.tfidf import CorpusStats


def evaluate_forum(config: Config) -> dict[str, Any]:
    """Backtest the period that has verdicts. The store keeps the result, for the report.

    The result is empty if no duplicate was ever confirmed.
    """
    with open_store(config.store_url) as store:
        previous, log = store.load_metadata(), store.load_verdicts()
        with store.reading() as db:
            binding = verdicts.binding(db, log)
        if not any(binding.values()):
            return {}
        asked, config = config.match, as_last_run(config, previous, config.match.model)
        model = load_ranker(
            config.match.model or DEFAULT_MODEL, config.match.device, config.match.shortcuts
        )
        index = load_index(store, Cache(store, config.store.cache), save=False)
        closures = (binding.keys() & log.closed()) - log.in_force(MODERATOR).keys()
        labels = Labels.of(index.row_of(chain(*binding)), binding, closures, len(index))
        rows = _unlearned(index, labels, model)

        matcher = _matcher(store, log, config, model, index)
        in_threads = matcher.corpus.records.is_complete and not matcher.reranking
        matches = match_all(matcher, rows, in_threads=in_threads)
    threshold = previous.threshold if model.name == previous.model else model.threshold
    if asked.threshold:
        threshold = model.threshold if asked.threshold == "default" else asked.threshold
    result = asdict(measure(matches, labels, threshold))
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


def _matcher(
    store: Store, log: VerdictLog, config: Config, model: Model, index: QuestionIndex
) -> Matcher:
    """The job's own matcher. Another model than the store's encodes the forum in memory."""
    with store.reading() as db:
        stats, records = load_stats(db), None
        texts = None if _is_encoded(db, model) else questions.texts(db, unpacked(index.ids))
    if texts:
        records = encode_all(model, texts, stats)
    forum = StoredForum(
        store, Cache(store, config.store.cache), config, model, index, records=records
    )
    name = config.match.reranker if model.takes_reranker else None
    reranker = load_reranker(name, model, config.match.shortcuts) if name else None
    return forum.matcher(log, forum.reranking(reranker) if reranker else None)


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


def _is_encoded(db: sa.Connection, model: Model) -> bool:
    return has_records_of(db, model) and not questions.count(db, *questions.WAITING)


def load_forum(
    store: Store, model: Model, log: VerdictLog, max_questions: int | None = None
) -> tuple[Snapshot, CorpusStats, np.ndarray]:
    """The forum, its statistics and its records: the stored ones, if they are this model's."""
    with store.reading() as db:
        forum = views.snapshot(db, log, max_questions)
        stats = load_stats(db)
        if not forum.entries:
            raise InputError("The store has no questions yet. Do `dedup run` first.")
        if _is_encoded(db, model):
            digests = packed(entry.text_digest for entry in forum.entries)
            return forum, stats, encodings.load(db, model.record_dtype, digests)
    return forum, stats, encode_all(model, forum.texts, stats)
