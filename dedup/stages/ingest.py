"""Clean the new and edited questions, and put them in the store."""

import pickle
import re

from dedup.engines import Engine
from dedup.progress import progress
from dedup.records import Question, Summary
from dedup.stages.scan import Changes, digest
from dedup.store import Store, questions
from dedup.store.cache import SEEN, Cache
from dedup.store.questions import Cleaned
from dedup.text.boilerplate import bare_title
from dedup.text.markup import clean, printable

ANY_WORD = re.compile(r"[^\W_]")
FIELD_KEPT = 2000  # characters of a category or a URL


def ingest(store: Store, cache: Cache, engine: Engine, changes: Changes, summary: Summary) -> None:
    if changes.seen:
        cache.forget(SEEN)  # until the store agrees with it again
    with store.writing() as db:
        questions.mark_removed(db, changes.removed)
    spool = changes.spool
    with progress("Cleaning", total=spool.rows) as bar:
        for _, rows in engine.map_python(_clean_batch, spool.batches(), sum(spool.sizes)):
            with store.writing() as db:
                questions.save(db, rows)
            bar.update(len(rows))
    if changes.seen:
        cache.save(SEEN, changes.seen, changes.visible)
        changes.seen = None
    summary.questions, summary.removed = changes.visible, len(changes.removed)
    summary.new, summary.changed = changes.new, changes.changed


def _clean_batch(spooled: bytes) -> list[Cleaned]:
    return [_cleaned(Question._make(row[:-2]), *row[-2:]) for row in pickle.loads(spooled)]


def _cleaned(question: Question, row_digest: str, title_digest: str) -> Cleaned:
    title, body = clean(question)
    # Posts without a word ask nothing, so they repeat nothing: not even each other.
    has_words = ANY_WORD.search(title) or ANY_WORD.search(body)
    return Cleaned(
        question.id,
        row_digest,
        title_digest,
        digest(bare_title(title), body) if has_words else "",
        title,
        body,
        question.created_at,
        printable(question.categories[0])[:FIELD_KEPT] if question.categories else "",
        printable(question.url)[:FIELD_KEPT],
        question.votes,
        question.answered,
    )
