"""Clean the new and edited questions, and put them in the store."""

import re
from typing import Any

from dedup.progress import progress
from dedup.records import Question, Summary
from dedup.stages.scan import Changes, digest
from dedup.store import Store, questions
from dedup.store.bulk import batched
from dedup.store.questions import Digests
from dedup.text.boilerplate import bare_title
from dedup.text.markup import clean, printable

ANY_WORD = re.compile(r"[^\W_]")
FIELD_KEPT = 2000  # characters of a category or a URL


def ingest(store: Store, changes: Changes, batch_size: int, summary: Summary) -> None:
    with store.writing() as db:
        questions.mark_removed(db, changes.removed)
    for batch in batched(progress("Cleaning", changes.rows(), total=changes.spooled), batch_size):
        rows = [_as_stored(question, digests) for question, digests in batch]
        with store.writing() as db:
            questions.save(db, rows)
    summary.questions, summary.removed = len(changes.visible), len(changes.removed)
    summary.new, summary.changed = changes.new, changes.changed


def _as_stored(question: Question, digests: Digests) -> dict[str, Any]:
    title, body = clean(question)
    # Posts without a word ask nothing, so they repeat nothing: not even each other.
    has_words = ANY_WORD.search(title) or ANY_WORD.search(body)
    return {
        "id": question.id,
        "row_digest": digests.row,
        "title_digest": digests.title,
        "text_digest": digest(bare_title(title), body) if has_words else "",
        "title": title,
        "body": body,
        "created_at": question.created_at,
        "category": printable(next(iter(question.categories), ""))[:FIELD_KEPT],
        "url": printable(question.url)[:FIELD_KEPT],
        "votes": question.votes,
        "answered": question.answered,
    }
