"""Simple Machines Forum 2, where each board lists the groups that may read it."""

import html
import re
from collections.abc import Iterator, Set
from typing import Any

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.io.database import AnyRow, AnySelect
from dedup.sources.connection import Among, ForumDatabase, NamedBy, TableSpec
from dedup.sources.presets.base import Preset, lineages, look_up, optional, readable_forums
from dedup.sources.rows import Row, as_text

APPROVED = 1
GUESTS = -1
SETTINGS = "allow_guestAccess deny_boards_access recycle_enable recycle_board smileys_url".split()  # noqa: SIM905
# The tags that other engines' BBCode lacks, and that stand for no words.
WORDLESS_TAG = re.compile(r"\[attach[= ][^\[\]]*+\][^\[]*+\[/attach\]|\[br\]", re.IGNORECASE)

TABLES = {
    "topics": TableSpec("id_topic id_board id_first_msg approved", "locked id_redirect_topic"),
    "messages": TableSpec(
        "id_msg subject body poster_time approved icon",
        "id_member likes id_topic",
        question_rows=[NamedBy("id_msg", "topics", "id_first_msg")],
    ),
    "boards": TableSpec("id_board id_parent name member_groups", "deny_member_groups id_cat"),
    "board_permissions_view": TableSpec("id_board id_group deny"),
    "categories": TableSpec("id_cat name"),
    "settings": TableSpec("variable value", rows=[Among("variable", SETTINGS)]),
}


def questions(forum: ForumDatabase, config: SourceConfig) -> Iterator[Row]:
    query, names = _public_topics(forum, config), _board_names(forum)
    if _settings(forum).get("allow_guestAccess") in ("0", ""):
        forum.closed_by = "allow_guestAccess is off"
    return (
        _as_post(row) | {"category": names[row.id_board], "url": f"/index.php?topic={row.id}.0"}
        for row in forum.each(query)
    )


def replies(forum: ForumDatabase, config: SourceConfig) -> Iterator[Row]:
    topics, messages = _public_topics(forum, config).subquery(), forum.table("messages", "id_topic")
    query = (
        sa.select(
            messages.c.id_msg.label("id"),
            messages.c.id_topic.label("question_id"),
            messages.c.body,
            messages.c.poster_time.label("created_at"),
            optional(messages, "id_member").label("author"),
        )
        .join_from(messages, topics, topics.c.id == messages.c.id_topic)
        .where(messages.c.id_msg != topics.c.id_first_msg, messages.c.approved == APPROVED)
    )
    return map(_as_post, forum.each(query))


def _as_post(row: AnyRow) -> dict[str, Any]:
    return row._asdict() | {"body": WORDLESS_TAG.sub("\n", as_text(row.body)), "markup": "bbcode"}


def _public_topics(forum: ForumDatabase, config: SourceConfig) -> AnySelect:
    topics, messages, settings = forum.table("topics"), forum.table("messages"), _settings(forum)
    readable = readable_forums(forum, config, _guest_boards) & set(_board_names(forum))
    if settings.get("recycle_enable") == "1":
        readable = {board for board in readable if str(board) != settings.get("recycle_board")}
    return (
        sa.select(
            topics.c.id_topic.label("id"),
            messages.c.subject.label("title"),
            messages.c.body,
            messages.c.poster_time.label("created_at"),
            topics.c.id_board,
            topics.c.id_first_msg,
            optional(messages, "likes").label("votes"),
            optional(messages, "id_member").label("author"),
            optional(topics, "locked").label("closed"),
        )
        .join_from(topics, messages, messages.c.id_msg == topics.c.id_first_msg)
        .where(
            topics.c.id_board.in_(sorted(readable)),
            topics.c.approved == APPROVED,
            messages.c.approved == APPROVED,
            # A move or a merge leaves a notice.
            messages.c.icon != "moved",
            sa.func.coalesce(optional(topics, "id_redirect_topic"), 0) == 0,
        )
    )


def _settings(forum: ForumDatabase) -> dict[str, str]:
    """Read the settings.

    They are required, unlike other engines', as they name the recycle board.
    """
    table = forum.table("settings")
    rows = forum.rows(sa.select(table).where(table.c.variable.in_(SETTINGS)))
    return {row.variable: as_text(row.value) for row in rows}


def _board_names(forum: ForumDatabase) -> dict[Any, list[str]]:
    """Each board's name, its parents' and its category's."""
    boards = forum.table("boards")
    rows = forum.rows(
        sa.select(boards.c.id_board, boards.c.id_parent, boards.c.name, optional(boards, "id_cat"))
    )
    categories = {
        row.id_cat: row.name for row in forum.optional_rows("categories", "id_cat name") or ()
    }
    return {
        key: [
            html.unescape(as_text(name))
            for name in (*(board.name for board in line), categories.get(line[0][3]))
        ]
        for key, line in lineages(rows).items()
    }


def _guest_boards(forum: ForumDatabase) -> set[Any]:
    if forum.has("board_permissions_view"):
        view = forum.table("board_permissions_view")
        rows = forum.rows(sa.select(view).where(view.c.id_group == GUESTS))
        allowed = {row.id_board for row in rows if not row.deny}
        denied = {row.id_board for row in rows if row.deny}
    else:  # before SMF 2.1
        boards = forum.table("boards")
        groups = boards.c.member_groups, optional(boards, "deny_member_groups")
        rows = forum.rows(sa.select(boards.c.id_board, *groups))
        allowed, denied = (
            {row.id_board for row in rows if str(GUESTS) in as_text(row[column]).split(",")}
            for column in (1, 2)
        )
    return allowed - denied if _settings(forum).get("deny_boards_access") == "1" else allowed


def site_urls(forum: ForumDatabase) -> list[str]:
    """The forum's own address is in a file, but its folder of smileys is named in the database."""
    site, smileys, _ = _settings(forum).get("smileys_url", "").partition("/Smileys")
    return [site] if smileys else []


def linked_topics(forum: ForumDatabase, _kind: str, message_ids: Set[str]) -> dict[str, str]:
    messages = forum.table("messages", "id_topic")
    return look_up(forum, messages.c.id_msg, messages.c.id_topic, map(int, message_ids))


PRESET = Preset(
    "SMF",
    "smf_",
    ("topics", "id_first_msg", "messages"),
    TABLES,
    questions,
    replies,
    category_names=lambda forum: [name for line in _board_names(forum).values() for name in line],
    site_urls=site_urls,
    linked_topics=linked_topics,
)
