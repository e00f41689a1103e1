"""Clean the new and edited questions, and save them with the closures that the forum records."""

import pickle
import re
from collections import defaultdict
from collections.abc import Set

from dedup.executors import Executor
from dedup.io.batches import progress
from dedup.job.scan import Changes
from dedup.records import Link, Question, Text
from dedup.store import Store, questions, verdicts
from dedup.store.cache import ROW_HASHES, Cache
from dedup.store.questions import CleanedRow
from dedup.store.schema import State
from dedup.text.boilerplate import has_words
from dedup.text.digests import text_digest
from dedup.text.markup import clean_and_report, one_line

MAX_FIELD_LENGTH = 2000  # characters of a category or a URL
IDS_NAMED = 10  # in one warning
UNPARSED = "Read as plain text, since the markup could not be parsed"
UNDECODED = "Most accented text is garbled, so check the encoding of the source"
SOUND = "sound"  # no fault: a post with characters beyond ASCII, none of which is garbled
FEW_GARBLED = 5  # so many new posts may all quote garbled text, as bug reports do
# The replacement character, or UTF-8 that was read as Windows-1252.
GARBLED = re.compile("\ufffd|[\xc2\xc3\xd0\xd1][\xa1-\xbf]|\xe2\u20ac")


def ingest(store: Store, cache: Cache, executor: Executor, changes: Changes) -> list[str]:
    """Clean and save the changed questions, and return warnings about their text."""
    if changes.row_hashes:
        cache.forget(ROW_HASHES)  # until the store agrees with it again
    with store.writing() as db:
        questions.mark_removed(db, changes.removed)
        is_empty = not (changes.stored or questions.count(db, State.REMOVED))
    save = questions.add_first if is_empty else questions.save
    spill, faulty = changes.spill, defaultdict[str, list[str]](list)
    with progress("Cleaning", total=spill.rows) as bar:
        cleaned = executor.map_python(_clean_batch, spill.batches(), sum(spill.sizes))
        for _, (rows, faults) in cleaned:
            with store.writing() as db:
                save(db, rows)
            for fault, question_id in faults:
                faulty[fault].append(question_id)
            bar.update(len(rows))
    if changes.row_hashes:
        cache.save(ROW_HASHES, changes.row_hashes, changes.visible)
    if len(faulty[UNDECODED]) <= max(len(faulty.pop(SOUND, [])), 0 if is_empty else FEW_GARBLED):
        del faulty[UNDECODED]
    return [_warning(fault, ids) for fault, ids in faulty.items()]


def record_closures(store: Store, closures: Set[Link]) -> None:
    """Follow the duplicates that the forum has closed or reopened. Scores may read them."""
    log = store.load_verdicts()
    with store.writing() as db:
        _, changed = verdicts.follow_source(db, log, closures)
        questions.touch(db, {end for link in changed for end in link})


def _warning(fault: str, ids: list[str]) -> str:
    more = f" and {len(ids) - IDS_NAMED:,} more" if len(ids) > IDS_NAMED else ""
    return f"{fault}: question{'s' * (len(ids) > 1)} {', '.join(ids[:IDS_NAMED])}{more}."


def _clean_batch(spilled: bytes) -> tuple[list[CleanedRow], list[tuple[str, str]]]:
    """Return the rows to store, and each fault with its question's id."""
    rows, faults = [], []
    for *values, row_digest, title_digest in pickle.loads(spilled):
        question = Question._make(values)
        text, is_parsed, indented_body = clean_and_report(question)
        rows.append(_cleaned(question, text, row_digest, title_digest)._replace(body=indented_body))
        if not is_parsed:
            faults.append((UNPARSED, question.id))
        if not all(map(str.isascii, text)):
            faults.append((UNDECODED if any(map(GARBLED.search, text)) else SOUND, question.id))
    return rows, faults


def _cleaned(question: Question, text: Text, row_digest: str, title_digest: str) -> CleanedRow:
    title, body = text
    # Posts without a word ask nothing, so they repeat nothing: not even each other.
    return CleanedRow(
        question.id,
        row_digest,
        title_digest,
        text_digest(text) if has_words(text) else "",
        title,
        body,
        question.created_at,
        one_line(question.categories[0][:MAX_FIELD_LENGTH])[:MAX_FIELD_LENGTH]
        if question.categories
        else "",
        one_line(question.url[:MAX_FIELD_LENGTH])[:MAX_FIELD_LENGTH],
        question.votes,
        question.answered,
        question.author,
        question.closed,
    )
