"""The digest: new questions that have no answer yet, each with the topic that may answer it."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from urllib.parse import quote

import sqlalchemy as sa

from dedup.config import ReviewConfig
from dedup.io.batches import batched
from dedup.records import now
from dedup.review.suggest import Row, describe, newest_first, rejected_links
from dedup.store import metadata, questions, suggestions

MAX_QUESTIONS = 20  # in one notice
MAX_TITLE, MAX_ANSWER = 150, 200  # characters
BATCH_SIZE = 500

# The signs with which mail, chat and Markdown make mentions, links, emoji and formatting.
ACTIVE = re.compile(r"[@#&$<>\[\]{}*_`~^|\\]|[:/](?=\S)")
FULL_WIDTH_OFFSET = 0xFEE0
DOT_IN_NAME = re.compile(r"(?<=\w)\.(?=\w)")  # example.com alone may become a link


def new_questions(db: sa.Connection, config: ReviewConfig, run_started_at: datetime) -> list[str]:
    """The questions for tonight's digest, newest first. No later call returns them again."""
    if not config.digest:
        metadata.save(db, last_digest=None)
        return []
    last = metadata.load(db).last_digest
    since = datetime.fromisoformat(last["at"]) if last else run_started_at
    seen_at, today = questions.first_seen_since(db, since), now()
    new = seen_at.keys() - (last["ids"] if last else ())
    # Times are kept to the second, so the next digest must be told which of this second's are old.
    latest = [key for key, moment in seen_at.items() if moment >= today]
    metadata.save(db, last_digest={"at": today.isoformat(), "ids": latest})

    asked_since = today - timedelta(days=config.days) if config.days else None
    listed: list[str] = []
    for batch in batched(newest_first(db, asked_since, True, new), BATCH_SIZE):
        listed += [row["question_id"] for row in _strong_suggestions(db, batch)]
        if len(listed) >= MAX_QUESTIONS:
            break
    return listed[:MAX_QUESTIONS]


def entries(db: sa.Connection, ids: Sequence[str]) -> list[str]:
    """A paragraph for each of these questions that is still public and unanswered."""
    return [_entry(row) for row in _strong_suggestions(db, ids)] if ids else []


def _strong_suggestions(db: sa.Connection, ids: Sequence[str]) -> list[Row]:
    """Each question's best suggestion, if it scores high and has an answer to offer.

    Without replies, no answer is known and the score is the duplicate score, with its threshold.
    """
    stored = metadata.load(db)
    rows = [row for row in describe(db, ids, 1, rejected_links(db)) if not row["question_answered"]]
    if not stored.suggests_by_replies:
        return [row for row in rows if row["score"] >= stored.threshold]
    return [row for row in rows if row["score"] >= suggestions.STRONG and row["answer_excerpt"]]


def _entry(row: Row) -> str:
    lines = [f"Asked: {_topic(row, 'question')}", f"See: {_topic(row, 'original')}"]
    if row["answer_excerpt"]:
        lines.append(f"Answer: {inert(row['answer_excerpt'], MAX_ANSWER)}")
    return "\n".join(lines)


def _topic(row: Row, side: str) -> str:
    title, url = inert(row[f"{side}_title"], MAX_TITLE), row[f"{side}_url"]
    if url.startswith(("http://", "https://")):
        return f"{title} {quote(url, safe=':/?&=#%+,;')}"
    return f"{title} (question {inert(row[f'{side}_id'], MAX_TITLE)})"


def inert(text: str, limit: int) -> str:
    """One line that reads the same, with look-alikes for the signs that would take effect.

    Escaping would not do, as each service has its own rules and mail has none.
    """
    text = " ".join(text.split())
    text = text[:limit] + "…" * (len(text) > limit)
    text = ACTIVE.sub(lambda sign: chr(ord(sign[0]) + FULL_WIDTH_OFFSET), text)
    return DOT_IN_NAME.sub("\N{ONE DOT LEADER}", text)
