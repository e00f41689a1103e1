"""`dedup suggest`: for each question, the older topics that may answer it, with their answers."""

from collections.abc import Iterable, Iterator, Sequence, Set
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from dedup.errors import InputError
from dedup.io.batches import batched
from dedup.records import Link, Verdict, age_order
from dedup.review.output import write_table
from dedup.review.page import render_suggestions
from dedup.store import Store, bulk, questions, replies, schema, suggestions, verdicts, views

COLUMNS = (
    *("question_id", "original_id", "score", "question_title", "original_title", "answer_excerpt"),
    *("question_url", "original_url", "question_excerpt", "original_excerpt"),
    *("question_created_at", "original_created_at", "question_answered", "answer_accepted"),
)
BATCH_SIZE = 500  # questions

Row = dict[str, Any]


class Wanted(NamedTuple):
    top: int = 3  # suggestions for each question
    since: datetime | None = None
    unanswered: bool = False
    limit: int | None = None  # of questions


def export_suggestions(store: Store, out: Path, wanted: Wanted, separator: str = ",") -> int:
    """Write the suggestions to a file, and return how many there were."""
    rows = map(itemgetter(*COLUMNS), suggestion_rows(store, wanted))
    return write_table(out, COLUMNS, rows, store, separator=separator, page=_page)


def _page(rows: Iterable[Sequence[object]]) -> str:
    return render_suggestions(dict(zip(COLUMNS, row, strict=True)) for row in rows)


def suggestion_rows(store: Store, wanted: Wanted) -> Iterator[Row]:
    """The newest question's best suggestions, then the next question's, and so on."""
    top, since, unanswered, limit = wanted
    if not 1 <= top <= suggestions.KEPT:
        raise InputError(
            f"The store keeps {suggestions.KEPT} suggestions for each question. "
            f"Ask for 1 to {suggestions.KEPT} of them."
        )
    with store.reading() as db:
        ids, rejected = newest_first(db, since, unanswered)[:limit], rejected_links(db)

    def rows() -> Iterator[Row]:
        for batch in batched(ids, BATCH_SIZE):
            with store.reading() as db:
                described = describe(db, batch, top, rejected)
            yield from described

    return rows()


def newest_first(
    db: sa.Connection, since: datetime | None, unanswered: bool, among: Set[str] | None = None
) -> list[str]:
    """The ids of the questions. One that the forum has closed is not waiting for an answer."""
    query = sa.select(*schema.questions.c["id", "created_at"]).where(questions.present)
    if since:
        query = query.where(views.asked >= since)
    if unanswered:
        query = query.where(~replies.is_answered, ~schema.questions.c.closed)
    column = schema.questions.c.id
    found = bulk.stream(db, query) if among is None else bulk.select(db, query, column, among)
    ages = sorted((age_order(*row) for row in found), reverse=True)
    return [key for *_, key in ages]


def rejected_links(db: sa.Connection) -> set[Link]:
    """The pairs to which a moderator said no. A related pair is still a good suggestion."""
    return {link for link, last in verdicts.load(db).items() if last.verdict == Verdict.NO}


def describe(db: sa.Connection, ids: Sequence[str], top: int, rejected: Set[Link]) -> list[Row]:
    """A row for each of these questions' best suggestions, with its topic as it is now."""
    best = [
        pair
        for pairs in suggestions.of_questions(db, ids).values()
        for pair in [pair for pair in pairs if Link.between(*pair[:2]) not in rejected][:top]
    ]
    posts = views.posts(db, (end for pair in best for end in pair[:2]))
    answers = replies.answers(db, (pair.original_id for pair in best))
    query = sa.select(schema.questions.c.id).where(replies.is_answered)
    answered = {row.id for row in bulk.select(db, query, schema.questions.c.id, ids)}
    rows = []
    for question_id, original_id, score in best:
        if question_id in posts and original_id in posts:  # or else it has left the source
            excerpt, is_accepted = answers.get(original_id, ("", False))
            row = {"score": score, "answer_excerpt": excerpt, "answer_accepted": is_accepted}
            for side, post in (("question", posts[question_id]), ("original", posts[original_id])):
                row |= {f"{side}_{name}": value for name, value in post._asdict().items()}
            rows.append(row | {"question_answered": question_id in answered})
    return rows
