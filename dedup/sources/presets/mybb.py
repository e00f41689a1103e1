"""MyBB 1.8, where a forum inherits its guests' rights from its nearest ancestor that has any."""

import html
import re
from collections.abc import Iterator, Set
from typing import Any

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.io.database import AnyRow, AnySelect
from dedup.sources.connection import Among, ForumDatabase, TableSpec
from dedup.sources.presets.base import (
    Preset,
    lineages,
    look_up,
    optional,
    public_lineages,
    readable_forums,
)
from dedup.sources.rows import Row, as_text

VISIBLE = 1  # not unapproved, soft-deleted or a draft
GUESTS = 1
MOVED = "moved|%"  # in `closed`, of a thread that only points to another
AMPERSAND = re.compile(r"&(?!#\d+;)")  # MyBB keeps numeric references, and shows any other as text

TABLES = {
    "threads": TableSpec("tid fid subject dateline firstpost visible closed", "uid"),
    "posts": TableSpec("pid message visible", "tid dateline uid", lookup="tid dateline"),
    "forums": TableSpec("fid pid name active password", "allowhtml"),
    "forumpermissions": TableSpec("fid gid canview canviewthreads canonlyviewownthreads"),
    "usergroups": TableSpec("gid canview canviewthreads"),
    "settings": TableSpec("name value", rows=[Among("name", ["forcelogin", "bburl"])]),
}


def questions(forum: ForumDatabase, config: SourceConfig) -> Iterator[Row]:
    (query, names), with_html = _public_threads(forum, config), _forums_with_html(forum)
    if forum.settings("settings", "value", name="forcelogin") == ["1"]:
        forum.closed_by = "forcelogin is on"
    elif forum.settings("usergroups", "canview", gid=GUESTS) == ["0"]:
        forum.closed_by = "guests may not view the board"
    return (
        _as_post(row, with_html)
        | {
            "category": [html.unescape(as_text(name)) for name in names[row.fid]],
            "url": f"/showthread.php?tid={row.id}",
        }
        for row in forum.each(query)
    )


def replies(forum: ForumDatabase, config: SourceConfig) -> Iterator[Row]:
    threads, with_html = _public_threads(forum, config)[0].subquery(), _forums_with_html(forum)
    posts = forum.table("posts", "tid dateline")
    query = (
        sa.select(
            posts.c.pid.label("id"),
            posts.c.tid.label("question_id"),
            posts.c.message.label("body"),
            posts.c.dateline.label("created_at"),
            optional(posts, "uid").label("author"),
            threads.c.fid,
        )
        .join_from(posts, threads, threads.c.id == posts.c.tid)
        .where(posts.c.pid != threads.c.first_post, posts.c.visible == VISIBLE)
    )
    return (_as_post(row, with_html) for row in forum.each(query))


def _as_post(row: AnyRow, with_html: set[Any]) -> dict[str, Any]:
    """A message is stored as it was typed, and most forums show its HTML as text."""
    body = as_text(row.body)
    if row.fid not in with_html:
        body = AMPERSAND.sub("&amp;", body).replace("<", "&lt;")
    return row._asdict() | {"body": body, "markup": "bbcode"}


def _public_threads(
    forum: ForumDatabase, config: SourceConfig
) -> tuple[AnySelect, dict[Any, list[Any]]]:
    """The query for the threads that guests can see, and the names of their forums."""
    threads, posts = forum.table("threads"), forum.table("posts")
    unlocked = public_lineages(_forums(forum), lambda row: row.active == 1 and not row.password)
    readable = readable_forums(forum, config, _guest_forums)
    query = (
        sa.select(
            threads.c.tid.label("id"),
            threads.c.subject.label("title"),
            posts.c.message.label("body"),
            threads.c.dateline.label("created_at"),
            threads.c.fid,
            threads.c.closed,
            optional(threads, "uid").label("author"),
            posts.c.pid.label("first_post"),
        )
        .join_from(threads, posts, posts.c.pid == _first_post(forum, threads, posts))
        .where(
            threads.c.fid.in_(sorted(readable & set(unlocked))),
            threads.c.visible == VISIBLE,
            posts.c.visible == VISIBLE,
            sa.func.coalesce(threads.c.closed, "").not_like(MOVED),
        )
    )
    return query, unlocked


def _first_post(
    forum: ForumDatabase, threads: sa.TableClause, posts: sa.TableClause
) -> sa.ColumnElement[Any]:
    """Where `firstpost` is 0, as after an import, MyBB takes the thread's oldest post."""
    is_unset = (threads.c.firstpost == 0) & sa.func.coalesce(threads.c.closed, "").not_like(MOVED)
    if not forum.rows(sa.select(threads.c.tid).where(is_unset).limit(1)):
        return threads.c.firstpost
    if "tid" not in posts.c:
        forum.warnings.append("Threads whose firstpost is 0 are left out, as no post has a tid.")
        return threads.c.firstpost
    own = posts.alias("own_posts")
    by_age = sa.select(own.c.pid).where(own.c.tid == threads.c.tid).correlate(threads)
    oldest = by_age.order_by(optional(own, "dateline", "pid"), own.c.pid).limit(1)
    return sa.case((threads.c.firstpost == 0, oldest.scalar_subquery()), else_=threads.c.firstpost)


def _forums_with_html(forum: ForumDatabase) -> set[Any]:
    return {row.fid for row in _forums(forum) if row.allowhtml == 1}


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


def linked_topics(forum: ForumDatabase, _kind: str, post_ids: Set[str]) -> dict[str, str]:
    posts = forum.table("posts", "tid")
    return look_up(forum, posts.c.pid, posts.c.tid, map(int, post_ids))


PRESET = Preset(
    "MyBB",
    "mybb_",
    ("threads", "firstpost", "posts"),
    TABLES,
    questions,
    replies,
    category_names=lambda forum: [row.name for row in _forums(forum)],
    site_urls=lambda forum: forum.settings("settings", "value", name="bburl"),
    linked_topics=linked_topics,
)
