"""A transformer's second opinion: which questions get it, and the embeddings that it has made."""

from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from dedup.config import MatchConfig
from dedup.errors import InputError
from dedup.io.batches import sliced
from dedup.io.keys import is_among, packed, unpacked
from dedup.models.base import Model
from dedup.models.bundle import load_reranker
from dedup.models.transformer import Reranker
from dedup.retrieval.question_index import QuestionIndex
from dedup.store import Store, encodings, metadata, questions
from dedup.store.metadata import Metadata
from dedup.store.schema import reranker_embeddings
from dedup.text.tfidf import CorpusStats

NO_RERANKER = "none"
TEXTS_PER_COMMIT = 1024


class Reranking(NamedTuple):
    name: str
    reranker: Reranker
    since: datetime | None

    @property
    def settings(self) -> dict[str, Any]:
        since = self.since and self.since.isoformat()
        return {"name": self.name, "fingerprint": self.reranker.fingerprint, "since": since}


def choose_reranking(config: MatchConfig, previous: Metadata, model: Model) -> Reranking | None:
    """The config's reranker, or else the store's last, with the date that went with it."""
    name, since = config.reranker, config.rerank_since
    if name is None and previous.reranker:
        name, since = previous.reranker["name"], since or _since(previous.reranker)
    if name is None or name.lower() == NO_RERANKER:
        return None
    if not config.rerank:
        raise InputError(
            f"match.rerank = false turns off the classifier, which the reranker {name} feeds. "
            f"Remove that line, or give --reranker {NO_RERANKER}."
        )
    reranker = load_reranker(name, model)
    reranker.shortcuts = config.shortcuts
    return Reranking(reranker.encoder.name, reranker, since)


def apply_reranking(store: Store, reranking: Reranking | None, previous: Metadata) -> None:
    """Have those questions matched again whose scores another reranker or date would change."""
    old, new = previous.reranker, reranking and reranking.settings
    if old == new:
        return
    starts = sorted(_since(settings) or datetime.min for settings in (old, new) if settings)
    with store.writing() as db:
        if old and new and old["fingerprint"] == new["fingerprint"]:
            affected = questions.ids_asked_between(db, *starts)
        else:
            affected = questions.ids_asked_between(db, starts[0])
            db.execute(reranker_embeddings.delete())
        questions.mark_stale(db, list(affected))
        metadata.save(db, reranker=new)


def is_reranked(store: Store, index: QuestionIndex, reranking: Reranking | None) -> np.ndarray:
    if not (reranking and reranking.since):
        return np.full(len(index), bool(reranking))
    with store.reading() as db:
        return index.has(questions.ids_asked_between(db, reranking.since, states=questions.WAITING))


def embed(
    store: Store, index: QuestionIndex, rows: np.ndarray, reranker: Reranker, stats: CorpusStats
) -> np.ndarray:
    """The reranker's embeddings of these rows. It reads only the texts that it has not yet read."""
    distinct = index.distinct(rows)
    with store.reading() as db:
        wanted = unpacked(index.digests[distinct])
        done = packed(encodings.existing(db, wanted, reranker_embeddings))
    for batch in sliced(distinct[~is_among(index.digests[distinct], done)], TEXTS_PER_COMMIT):
        with store.reading() as db:
            texts = questions.texts(db, index.ids_of(batch))
        embeddings = reranker.encode(texts, stats)
        with store.writing() as db:
            encodings.save(db, unpacked(index.digests[batch]), embeddings, reranker_embeddings)
    with store.reading() as db:
        return encodings.load(
            db, reranker.embedding_dtype, index.digests[rows], reranker_embeddings
        )


def _since(settings: dict[str, Any]) -> datetime | None:
    return datetime.fromisoformat(settings["since"]) if settings["since"] else None
