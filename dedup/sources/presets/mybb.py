"""MyBB 1.8, where a forum inherits its guests' rights from its nearest ancestor that has any."""

import html
import re
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.io.database import AnyRow
from dedup.sources.connection import ForumDatabase, TableSpec
from dedup.sources.presets.base import Preset, lineages, optional, public_lineages, readable_forums
from dedup.sources.rows import Row, as_text

VISIBLE = 1  # not unapproved, soft-deleted or a draft
GUESTS = 1
# The MyCode that other engines' BBCode lacks. Here an attachment has no closing tag.
MYCODE = re.compile(r"\[(?:attachment=\d+|hr|/?php)\]", re.IGNORECASE)

TABLES = {
    "threads": TableSpec("tid fid subject dateline firstpost visible closed", "uid"),
    "posts": TableSpec("pid message visible", joins=("pid", "threads", "firstpost")),
    "forums": TableSpec("fid pid name active password", "allowhtml"),
    "forumpermissions": TableSpec("fid gid canview canviewthreads canonlyviewownthreads"),
    "usergroups": TableSpec("gid canview canviewthreads"),
    "settings": TableSpec("name value", only=[("name", ["forcelogin"])]),
}


def questions(forum: ForumDatabase, config: SourceConfig) -> Iterator[Row]:
    threads, posts, forums = forum.table("threads"), forum.table("posts"), _forums(forum)
    unlocked = public_lineages(forums, lambda row: row.active == 1 and not row.password)
    readable = readable_forums(forum, config, _guest_forums)
    with_html = {row.fid for row in forums if row.allowhtml == 1}
    if forum.settings("settings", "value", name="forcelogin") == ["1"]:
        forum.closed_by = "forcelogin is on"
    elif forum.settings("usergroups", "canview", gid=GUESTS) == ["0"]:
        forum.closed_by = "guests may not view the board"

    query = (
        sa.select(
            threads.c.tid.label("id"),
            threads.c.subject.label("title"),
            posts.c.message,
            threads.c.dateline.label("created_at"),
            threads.c.fid,
            threads.c.closed,
            optional(threads, "uid").label("author"),
        )
        .join_from(threads, posts, posts.c.pid == threads.c.firstpost)
        .where(
            threads.c.fid.in_(sorted(readable & set(unlocked))),
            threads.c.visible == VISIBLE,
            posts.c.visible == VISIBLE,
            sa.func.coalesce(threads.c.closed, "").not_like("moved|%"),
        )
    )
    with forum.stream(query) as result:
        for row in result:
            body = MYCODE.sub("\n", as_text(row.message))
            yield row._asdict() | {
                # It is stored as typed, and most forums show a tag as text.
                "body": body if row.fid in with_html else body.replace("<", "&lt;"),
                "markup": "bbcode",
                "category": [html.unescape(as_text(name)) for name in unlocked[row.fid]],
                "url": f"/showthread.php?tid={row.id}",
            }


def _forums(forum: ForumDatabase) -> list[AnyRow]:
    table = forum.table("forums")
    columns = (table.c[name] for name in ("fid", "pid", "name", "active", "password"))
    return forum.rows(sa.select(*columns, optional(table, "allowhtml").label("allowhtml")))


def _guest_forums(forum: ForumDatabase) -> set[Any]:
    groups, custom = forum.table("usergroups"), forum.table("forumpermissions")
    by_default = any(
        row.canview == row.canviewthreads == 1
        for row in forum.rows(sa.select(groups).where(groups.c.gid == GUESTS))
    )
    granted = {
        row.fid: row.canview == row.canviewthreads == 1 and not row.canonlyviewownthreads
        for row in forum.rows(sa.select(custom).where(custom.c.gid == GUESTS))
    }
    return {
        key
        for key, line in lineages(_forums(forum)).items()
        if next((granted[row.fid] for row in line if row.fid in granted), by_default)
    }


PRESET = Preset("MyBB", "mybb_", ("threads", "firstpost", "posts"), TABLES, questions)
