"""phpBB 3, where a forum is public if its permissions let guests read it."""

import html
from collections.abc import Iterator, Set
from typing import Any

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.io.database import AnyRow, AnySelect
from dedup.sources.connection import Among, ForumDatabase, NamedBy, TableSpec
from dedup.sources.presets.base import (
    Preset,
    column_values,
    look_up,
    optional,
    public_lineages,
    readable_forums,
)
from dedup.sources.rows import Row, as_text

APPROVED, ORDINARY_TOPIC = 1, 0
LOCKED, MOVED = 1, 2
GUEST_USER = 1
YES, NEVER = 1, 0
ADDRESS = ("server_name", "script_path")

GRANT = "forum_id auth_option_id auth_role_id auth_setting"
TABLES = {
    "topics": TableSpec(
        "topic_id topic_title forum_id topic_time topic_first_post_id topic_moved_id",
        "topic_visibility topic_approved topic_status topic_type topic_poster",
    ),
    "posts": TableSpec(
        "post_id post_text",
        "post_visibility post_approved topic_id post_time poster_id",
        question_rows=[NamedBy("post_id", "topics", "topic_first_post_id")],
    ),
    "forums": TableSpec("forum_id forum_name forum_password", "parent_id"),
    "groups": TableSpec("group_id group_name"),
    "acl_options": TableSpec("auth_option_id auth_option"),
    "acl_roles_data": TableSpec("role_id auth_option_id auth_setting"),
    "acl_groups": TableSpec(f"group_id {GRANT}"),
    "acl_users": TableSpec(f"user_id {GRANT}"),
    "config": TableSpec("config_name config_value", rows=[Among("config_name", ADDRESS)]),
}


def questions(forum: ForumDatabase, config: SourceConfig) -> Iterator[Row]:
    query, forums = _public_topics(forum, config)
    return (
        _as_post(row)
        | {
            "category": [html.unescape(as_text(name)) for name in forums[row.forum_id]],
            "url": f"/viewtopic.php?t={row.id}",
            "closed": row.status == LOCKED,
        }
        for row in forum.each(query)
    )


def replies(forum: ForumDatabase, config: SourceConfig) -> Iterator[Row]:
    topics = _public_topics(forum, config)[0].subquery()
    posts = forum.table("posts", "topic_id post_time")
    query = (
        sa.select(
            posts.c.post_id.label("id"),
            posts.c.topic_id.label("question_id"),
            posts.c.post_text.label("body"),
            posts.c.post_time.label("created_at"),
            optional(posts, "poster_id").label("author"),
        )
        .join_from(posts, topics, topics.c.id == posts.c.topic_id)
        .where(posts.c.post_id != topics.c.topic_first_post_id, _is_approved(posts))
    )
    return map(_as_post, forum.each(query))


def _as_post(row: AnyRow) -> dict[str, Any]:
    """An upgraded board has posts in both the old markup and the new."""
    body = as_text(row.body)
    return row._asdict() | {
        "body": body,
        "markup": "s9e" if body.startswith(("<r>", "<t>")) else "bbcode",
        "author": None if row.author == GUEST_USER else row.author,
    }


def _is_approved(posts: sa.TableClause) -> sa.ColumnElement[bool]:
    return optional(posts, "post_visibility", "post_approved") == APPROVED


def _public_topics(
    forum: ForumDatabase, config: SourceConfig
) -> tuple[AnySelect, dict[Any, list[Any]]]:
    """The query for the topics that guests can see, and the names of their forums."""
    topics = forum.table("topics")
    posts = forum.table("posts")
    table = forum.table("forums")
    forums = sa.select(
        table.c.forum_id, optional(table, "parent_id"), table.c.forum_name, table.c.forum_password
    )
    unlocked = public_lineages(forum.rows(forums), lambda row: not row.forum_password)
    readable = readable_forums(forum, config, _guest_forums)

    query = (
        sa.select(
            topics.c.topic_id.label("id"),
            topics.c.topic_title.label("title"),
            posts.c.post_text.label("body"),
            topics.c.topic_time.label("created_at"),
            topics.c.forum_id,
            topics.c.topic_first_post_id,
            optional(topics, "topic_poster").label("author"),
            optional(topics, "topic_status").label("status"),
        )
        .join_from(topics, posts, posts.c.post_id == topics.c.topic_first_post_id)
        .where(
            topics.c.forum_id.in_(sorted(readable & set(unlocked))),
            optional(topics, "topic_visibility", "topic_approved") == APPROVED,
            _is_approved(posts),
            topics.c.topic_moved_id == 0,
            sa.func.coalesce(optional(topics, "topic_status"), 0) != MOVED,
            sa.func.coalesce(optional(topics, "topic_type"), ORDINARY_TOPIC) == ORDINARY_TOPIC,
        )
    )
    return query, unlocked


def _guest_forums(forum: ForumDatabase) -> set[Any]:
    """The forums in which some setting grants guests `f_read` and none forbids it."""
    tables = "acl_options acl_groups acl_users acl_roles_data groups"
    settings = _guest_settings(forum) if all(map(forum.has, tables.split())) else []
    granted = {forum_id for forum_id, setting in settings if setting == YES}
    return granted - {forum_id for forum_id, setting in settings if setting == NEVER}


def _guest_settings(forum: ForumDatabase) -> list[AnyRow]:
    options = forum.table("acl_options")
    roles = forum.table("acl_roles_data")
    groups = forum.table("groups")
    read = sa.select(options.c.auth_option_id).where(options.c.auth_option == "f_read")
    guests = sa.select(groups.c.group_id).where(groups.c.group_name == "GUESTS")
    by_group = forum.table("acl_groups")
    by_user = forum.table("acl_users")

    settings = []
    for grants, to_guests in (
        (by_group, by_group.c.group_id.in_(guests)),
        (by_user, by_user.c.user_id == GUEST_USER),
    ):
        direct = sa.select(grants.c.forum_id, grants.c.auth_setting)
        settings += forum.rows(direct.where(to_guests, grants.c.auth_option_id.in_(read)))
        by_role = sa.select(grants.c.forum_id, roles.c.auth_setting).join_from(
            grants, roles, roles.c.role_id == grants.c.auth_role_id
        )
        settings += forum.rows(by_role.where(to_guests, roles.c.auth_option_id.in_(read)))
    return settings


def site_urls(forum: ForumDatabase) -> list[str]:
    host, path = (forum.settings("config", "config_value", config_name=name) for name in ADDRESS)
    return [f"//{host[0]}{path[0]}"] if host and path else []


def linked_topics(forum: ForumDatabase, _kind: str, post_ids: Set[str]) -> dict[str, str]:
    posts = forum.table("posts", "topic_id")
    return look_up(forum, posts.c.post_id, posts.c.topic_id, map(int, post_ids))


PRESET = Preset(
    "phpBB",
    "phpbb_",
    ("topics", "topic_first_post_id", "posts"),
    TABLES,
    questions,
    replies,
    category_names=lambda forum: column_values(forum, "forums", "forum_name"),
    site_urls=site_urls,
    linked_topics=linked_topics,
)
