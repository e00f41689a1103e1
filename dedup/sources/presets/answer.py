"""Apache Answer, which records the address of the original when a duplicate is closed."""

import json
import re
import string
from collections.abc import Iterator, Set
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.io.database import AnyRow, AnySelect
from dedup.sources.connection import Among, ForumDatabase, TableSpec
from dedup.sources.presets.base import Preset, column_values, optional
from dedup.sources.rows import Row, as_text

AVAILABLE, CLOSED, DELETED = 1, 2, 10  # answers, tags and users have such a status too
SHOWN = 1
TAG_NAMES = ("display_name", "slug_name")
CLOSE_REASON, DUPLICATE_REASON = "question.close.reason", "reason.a_duplicate"
INSTALLED_DUPLICATE_REASON = "60"
# A question's id is 1001 and a serial number of 13 digits. A short id is D1 and that number,
# plus 100, in base 62 with its lowest digit first.
QUESTION_URL = re.compile(r"/questions/(?:(1001\d{13})|D1([0-9A-Za-z]{1,8}))\b")
FIRST_ID, SHORT_ID_OFFSET = 1001 * 10**13, 100
BASE_62 = string.digits + string.ascii_lowercase + string.ascii_uppercase

TABLES = {
    "question": TableSpec(
        "id title parsed_text created_at status",
        "show user_id vote_count answer_count accepted_answer_id",
    ),
    "answer": TableSpec(
        "id question_id parsed_text created_at status",
        "user_id",
        rows=[Among("status", [str(AVAILABLE)])],
        question_rows=[Among("status", [])],
    ),
    "tag": TableSpec("id slug_name status", "display_name"),
    "tag_rel": TableSpec("object_id tag_id status", "id"),
    "meta": TableSpec("id object_id key value", rows=[Among("key", [CLOSE_REASON])]),
    "config": TableSpec("id key", rows=[Among("key", [DUPLICATE_REASON])]),
    "site_info": TableSpec("type content", rows=[Among("type", ["security", "login", "general"])]),
    "user": TableSpec("id status", rows=[Among("status", [str(DELETED)])]),
}


def questions(forum: ForumDatabase, _config: SourceConfig) -> Iterator[Row]:
    query, tags, deleted_users = _public_questions(forum), _tags(forum), _deleted_users(forum)
    # Older releases keep the setting under "login".
    if (_site_info(forum, "security") or _site_info(forum, "login")).get("login_required"):
        forum.closed_by = "login is required"
    return (
        _as_post(row, deleted_users)
        | {
            "category": tags.get(row.id),
            "url": f"/questions/{row.id}",
            "answered": bool(row.accepted_id or row.answers),
            "closed": row.status == CLOSED,
        }
        for row in forum.each(query)
    )


def replies(forum: ForumDatabase, _config: SourceConfig) -> Iterator[Row]:
    asked, answers = _public_questions(forum).subquery(), forum.table("answer")
    deleted_users = _deleted_users(forum)
    query = (
        sa.select(
            answers.c.id,
            answers.c.question_id,
            answers.c.parsed_text.label("body"),
            answers.c.created_at,
            optional(answers, "user_id").label("author"),
            asked.c.accepted_id,
        )
        .join_from(answers, asked, asked.c.id == answers.c.question_id)
        .where(answers.c.status == AVAILABLE)
    )
    return (
        _as_post(row, deleted_users) | {"accepted": row.id == row.accepted_id}
        for row in forum.each(query)
    )


def _public_questions(forum: ForumDatabase) -> AnySelect:
    table = forum.table("question")
    return sa.select(
        table.c.id,
        table.c.title,
        table.c.parsed_text.label("body"),
        table.c.created_at,
        table.c.status,
        optional(table, "user_id").label("author"),
        optional(table, "vote_count").label("votes"),
        optional(table, "accepted_answer_id").label("accepted_id"),
        optional(table, "answer_count").label("answers"),
    ).where(
        table.c.status.in_([AVAILABLE, CLOSED]),
        sa.func.coalesce(optional(table, "show"), SHOWN) == SHOWN,
    )


def _as_post(row: AnyRow, deleted_users: set[str]) -> dict[str, Any]:
    author = None if str(row.author) in deleted_users else row.author
    return row._asdict() | {"markup": "html", "author": author}


def _deleted_users(forum: ForumDatabase) -> set[str]:
    return set(forum.settings("user", "id", status=DELETED) or ())


def _site_info(forum: ForumDatabase, kind: str) -> dict[str, Any]:
    return _json_object((forum.settings("site_info", "content", type=kind) or [""])[0])


def _tags(forum: ForumDatabase) -> dict[Any, list[str]]:
    """Each question's tags, by the names that visitors see and by those in the addresses."""
    tags, tagged = forum.table("tag"), forum.table("tag_rel")
    query = (
        sa.select(tagged.c.object_id, optional(tags, "display_name"), tags.c.slug_name)
        .join_from(tagged, tags, tags.c.id == tagged.c.tag_id)
        .where(tagged.c.status == AVAILABLE, tags.c.status == AVAILABLE)
        .order_by(optional(tagged, "id", "tag_id"))
    )
    found: dict[Any, list[str]] = {}
    for question, shown, slug in forum.rows(query):
        names = [shown, slug] if shown and shown.lower() != slug.lower() else [shown or slug]
        found.setdefault(question, []).extend(names)
    return found


def duplicates(forum: ForumDatabase) -> list[tuple[object, int]] | None:
    closures = forum.optional_rows("meta", "id object_id value", key=CLOSE_REASON)
    if closures is None:
        return None
    reasons = forum.settings("config", "id", key=DUPLICATE_REASON) or [INSTALLED_DUPLICATE_REASON]
    table = forum.table("question")
    closed = {row.id for row in forum.rows(sa.select(table.c.id).where(table.c.status == CLOSED))}
    # Reopening leaves the row, so the newest closure of a question that is closed now counts.
    newest = {question: value for _, question, value in sorted(closures) if question in closed}
    pairs = []
    for question, value in newest.items():
        closure = _json_object(as_text(value))
        link = QUESTION_URL.search(str(closure.get("close_msg")))
        if link and str(closure.get("close_type")) in reasons:
            pairs.append((question, int(link[1]) if link[1] else _long_id(link[2])))
    return pairs


def _long_id(digits: str) -> int:
    number: int = sum(BASE_62.index(digit) * 62**power for power, digit in enumerate(digits))
    return FIRST_ID + number - SHORT_ID_OFFSET


def _json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}


def linked_topics(_forum: ForumDatabase, _kind: str, short_ids: Set[str]) -> dict[str, str]:
    return {short_id: str(_long_id(short_id.removeprefix("D1"))) for short_id in short_ids}


PRESET = Preset(
    "Apache Answer",
    "",
    ("question", "parsed_text", "tag_rel"),
    TABLES,
    questions,
    replies,
    category_names=lambda forum: [
        name for column in TAG_NAMES for name in column_values(forum, "tag", column)
    ],
    site_urls=lambda forum: [as_text(_site_info(forum, "general").get("site_url"))],
    linked_topics=linked_topics,
    duplicates=duplicates,
)
