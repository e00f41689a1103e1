"""phpBB 3, where a forum is public if its permissions let guests read it."""

import html
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.io.database import AnyRow
from dedup.sources.connection import ForumDatabase, TableSpec
from dedup.sources.presets.base import Preset, optional, public_lineages, readable_forums
from dedup.sources.rows import Row, as_text

APPROVED, ORDINARY_TOPIC = 1, 0
LOCKED, MOVED = 1, 2
GUEST_USER = 1
YES, NEVER = 1, 0

GRANT = "forum_id auth_option_id auth_role_id auth_setting"
TABLES = {
    "topics": TableSpec(
        "topic_id topic_title forum_id topic_time topic_first_post_id topic_moved_id",
        "topic_visibility topic_approved topic_status topic_type topic_poster",
    ),
    "posts": TableSpec(
        "post_id post_text",
        "post_visibility post_approved",
        joins=("post_id", "topics", "topic_first_post_id"),
    ),
    "forums": TableSpec("forum_id forum_name forum_password", "parent_id"),
    "groups": TableSpec("group_id group_name"),
    "acl_options": TableSpec("auth_option_id auth_option"),
    "acl_roles_data": TableSpec("role_id auth_option_id auth_setting"),
    "acl_groups": TableSpec(f"group_id {GRANT}"),
    "acl_users": TableSpec(f"user_id {GRANT}"),
}


def questions(forum: ForumDatabase, config: SourceConfig) -> Iterator[Row]:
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
            posts.c.post_text,
            topics.c.topic_time.label("created_at"),
            topics.c.forum_id,
            optional(topics, "topic_poster").label("poster"),
            optional(topics, "topic_status").label("status"),
        )
        .join_from(topics, posts, posts.c.post_id == topics.c.topic_first_post_id)
        .where(
            topics.c.forum_id.in_(sorted(readable & set(unlocked))),
            optional(topics, "topic_visibility", "topic_approved") == APPROVED,
            optional(posts, "post_visibility", "post_approved") == APPROVED,
            topics.c.topic_moved_id == 0,
            sa.func.coalesce(optional(topics, "topic_status"), 0) != MOVED,
            sa.func.coalesce(optional(topics, "topic_type"), ORDINARY_TOPIC) == ORDINARY_TOPIC,
        )
    )
    with forum.stream(query) as result:
        for row in result:
            body = as_text(row.post_text)
            yield row._asdict() | {
                "body": body,
                "markup": "s9e" if body.startswith(("<r>", "<t>")) else "bbcode",
                "category": [html.unescape(as_text(name)) for name in unlocked[row.forum_id]],
                "url": f"/viewtopic.php?t={row.id}",
                "author": None if row.poster == GUEST_USER else row.poster,
                "closed": row.status == LOCKED,
            }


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


PRESET = Preset("phpBB", "phpbb_", ("topics", "topic_first_post_id", "posts"), TABLES, questions)
