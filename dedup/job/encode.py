"""Encode each text that has no record yet, after fitting the corpus statistics if that is due."""

from typing import NamedTuple

import numpy as np

from dedup.config import MatchConfig
from dedup.executors import Executor
from dedup.executors.encoding import balanced_batches, encode_batches
from dedup.io.batches import progress
from dedup.io.keys import is_among, keys_of, packed, unpacked
from dedup.models.base import Model
from dedup.models.quantization import VALIDATION_TEXTS, is_worth_quantizing, quantize
from dedup.records import Text
from dedup.retrieval.question_index import QuestionIndex
from dedup.store import Store, encodings, metadata, questions
from dedup.store.cache import INDEXES, Cache
from dedup.store.metadata import Metadata
from dedup.text.tfidf import MAX_FOREIGN_SHARE, CorpusStats, foreign_share, sample_evenly


class Encoded(NamedTuple):
    texts: int
    precision: str  # of the model's arithmetic
    warnings: list[str]
    stats: CorpusStats


def encode(
    store: Store,
    cache: Cache,
    executor: Executor,
    index: QuestionIndex,
    model: Model,
    config: MatchConfig,
    previous: Metadata,
    *,
    forum_size: int,
    full: bool,
) -> Encoded:
    """The corpus statistics stay frozen, so that new questions change no old score.

    A doubled forum, another model or --full refits them, which redoes every record and pair.
    """
    with store.reading() as db:
        saved = encodings.load_stats(db)
    warnings: list[str] = []
    has_doubled = forum_size >= 2 * previous.lexicon_size
    if saved and not full and not has_doubled and previous.encoder == model.fingerprint:
        stats = CorpusStats.from_bytes(saved)
    else:
        stats, warnings = _fit_stats(store, index, model)
        cache.forget(INDEXES)
        with store.writing() as db:
            encodings.reset(db, stats.to_bytes())
            encodings.delete_orphaned_embeddings(db, everything=full)
            questions.mark_all_stale(db)
            metadata.save(db, encoder=model.fingerprint, lexicon_size=forum_size)
            if full:
                metadata.save(db, full="renewed")
    missing = _missing(store, index)
    precision = _encode_rows(store, executor, index, missing, model, stats, config)
    _delete_unused(store, index)
    return Encoded(len(missing), precision, warnings, stats)


def _fit_stats(store: Store, index: QuestionIndex, model: Model) -> tuple[CorpusStats, list[str]]:
    """Statistics of a sample of the distinct texts, and a warning if the model cannot read them."""
    distinct = index.distinct(np.arange(len(index)))
    sample = sample_evenly(range(len(distinct)))
    with store.reading() as db:
        texts = questions.texts(db, index.ids_of(distinct[sample]))
    warnings = []
    if model.is_english and (share := foreign_share(texts, model.prior)) > MAX_FOREIGN_SHARE:
        warnings.append(
            f"About {share:.0%} of the posts are not in English. The model {model.name} reads only "
            "English, so among those it finds little but posts with the same words. For other "
            "languages, use --model paraphrase-multilingual-MiniLM-L12-v2."
        )
    return CorpusStats.fit(texts, stride=round(len(distinct) / max(len(sample), 1)) or 1), warnings


def _missing(store: Store, index: QuestionIndex) -> np.ndarray:
    """A row for each text to encode, in order of digest, as the table's index takes them best."""
    with store.reading() as db:
        rows = index.distinct(np.flatnonzero(index.has(questions.ids(db, *questions.WAITING))))
        rows = rows[index.digests[rows].argsort()]
        if encodings.count(db):
            done = packed(encodings.existing(db, map(bytes.decode, index.digests[rows])))
            rows = rows[~is_among(index.digests[rows], done)]
    return np.asarray(rows)


def _encode_rows(
    store: Store,
    executor: Executor,
    index: QuestionIndex,
    rows: np.ndarray,
    model: Model,
    stats: CorpusStats,
    config: MatchConfig,
) -> str:
    """Returns the precision that the model ran at."""

    def read(batch: np.ndarray) -> list[Text]:
        with store.reading() as db:
            return questions.texts(db, index.ids_of(batch))

    precision = "fp32"
    if config.shortcuts and is_worth_quantizing(model, len(rows)):
        precision = quantize(model, read(rows[:VALIDATION_TEXTS]), stats)
    batches = balanced_batches(rows, config.batch_size)
    with model.precompute_tower(len(rows)), progress("Encoding", total=len(rows)) as bar:
        encoded = encode_batches(executor, model, stats, map(read, batches), len(rows))
        for records, batch in zip(encoded, batches, strict=True):
            with store.writing() as db:
                encodings.save(db, unpacked(index.digests[batch]), records)
            bar.update(len(batch))
    return precision


def _delete_unused(store: Store, index: QuestionIndex) -> None:
    used = np.sort(keys_of(index.digests))
    with store.writing() as db:
        if encodings.count(db) > np.count_nonzero(np.diff(used)) + bool(len(used)):
            stored = packed(encodings.digests(db))
            encodings.delete(db, unpacked(stored[~np.isin(keys_of(stored), used)]))
