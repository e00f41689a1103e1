"""Flarum, whose categories are tags, several to a discussion."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.io.database import AnyRow, AnySelect
from dedup.sources.connection import Among, ForumDatabase, NamedBy, TableSpec
from dedup.sources.presets.base import Preset, optional, public_lineages
from dedup.sources.rows import Row

GUESTS = 2
VIEW = ("viewForum", "viewDiscussions")  # the second before Flarum 1.0
EXTENSIONS, TAGS_EXTENSION = "extensions_enabled", '"flarum-tags"'
MIN_PRIMARY, MIN_SECONDARY = "flarum-tags.min_primary_tags", "flarum-tags.min_secondary_tags"

TABLES = {
    "discussions": TableSpec(
        "id title created_at first_post_id comment_count is_private hidden_at",
        "is_approved best_answer_post_id user_id is_locked",
    ),
    "posts": TableSpec(
        "id type content is_private hidden_at",
        "is_approved discussion_id created_at user_id",
        rows=[Among("type", ["comment"])],
        question_rows=[NamedBy("id", "discussions", "first_post_id")],
    ),
    "discussion_tag": TableSpec("discussion_id tag_id"),
    "tags": TableSpec("id parent_id is_restricted", "name slug position"),
    "group_permission": TableSpec("group_id permission"),
    "settings": TableSpec(
        "key value", rows=[Among("key", [EXTENSIONS, MIN_PRIMARY, MIN_SECONDARY])]
    ),
}


class Access(NamedTuple):
    """Which discussions are read."""

    tags: dict[Any, list[Any]]  # the name of each tag that is read, then its parent's
    includes_untagged: bool


def questions(forum: ForumDatabase, config: SourceConfig) -> Iterator[Row]:
    query, access = _public_discussions(forum, config)
    names: dict[Any, list[Any]] = {}
    if access.tags:
        tagged = forum.table("discussion_tag")
        for discussion, tag in forum.rows(sa.select(tagged).order_by(tagged.c.tag_id)):
            names.setdefault(discussion, []).extend(access.tags.get(tag, []))
    return (
        row._asdict() | {"markup": "s9e", "category": names.get(row.id), "url": f"/d/{row.id}"}
        for row in forum.each(query)
    )


def replies(forum: ForumDatabase, config: SourceConfig) -> Iterator[Row]:
    discussions = _public_discussions(forum, config)[0].subquery()
    posts = forum.table("posts", "discussion_id created_at")
    query = (
        sa.select(
            posts.c.id,
            posts.c.discussion_id.label("question_id"),
            posts.c.content.label("body"),
            posts.c.created_at,
            optional(posts, "user_id").label("author"),
            discussions.c.answered.label("best_answer"),
        )
        .join_from(posts, discussions, discussions.c.id == posts.c.discussion_id)
        .where(posts.c.id != discussions.c.first_post_id, posts.c.type == "comment")
        .where(*_is_shown(posts))
    )
    return (
        row._asdict() | {"markup": "s9e", "accepted": row.id == row.best_answer}
        for row in forum.each(query)
    )


def _public_discussions(forum: ForumDatabase, config: SourceConfig) -> tuple[AnySelect, Access]:
    discussions, posts = forum.table("discussions"), forum.table("posts")
    query = (
        sa.select(
            discussions.c.id,
            discussions.c.title,
            posts.c.content.label("body"),
            discussions.c.created_at,
            discussions.c.first_post_id,
            optional(discussions, "best_answer_post_id").label("answered"),
            optional(discussions, "user_id").label("author"),
            optional(discussions, "is_locked").label("closed"),
        )
        .join_from(discussions, posts, posts.c.id == discussions.c.first_post_id)
        .where(posts.c.type == "comment", discussions.c.comment_count > 0)
        .where(*_is_shown(discussions), *_is_shown(posts))
    )
    tags = _tags(forum)
    access = _access(forum, config, tags or [])
    if tags is not None:
        tagged = forum.table("discussion_tag")
        has_tag = sa.exists().where(tagged.c.discussion_id == discussions.c.id)
        query = query.where(~has_tag.where(tagged.c.tag_id.not_in(list(access.tags))))
        query = query if access.includes_untagged else query.where(has_tag)
    return query, access


def _is_shown(table: sa.TableClause) -> list[sa.ColumnElement[bool]]:
    approved = [table.c.is_approved == sa.true()] if "is_approved" in table.c else []
    return [table.c.is_private == sa.false(), table.c.hidden_at.is_(None), *approved]


def _tags(forum: ForumDatabase) -> list[AnyRow] | None:
    """None without the extension. Where there is any sign of it, both its tables must be there."""
    is_enabled = TAGS_EXTENSION in "".join(
        forum.settings("settings", "value", key=EXTENSIONS) or ()
    )
    if not (is_enabled or forum.has("discussion_tag") or forum.has("tags")):
        return None
    tags = forum.table("tags")
    name = optional(tags, "name", "slug", "id").label("name")
    position = optional(tags, "position").label("position")  # only a primary tag has one
    return forum.rows(sa.select(tags.c.id, tags.c.parent_id, name, tags.c.is_restricted, position))


def _access(forum: ForumDatabase, config: SourceConfig, tags: list[AnyRow]) -> Access:
    """A restricted tag needs a permission of its own. All else needs the forum's general one."""
    permissions = forum.settings("group_permission", "permission", group_id=GUESTS)
    granted = set(VIEW if permissions is None else permissions)
    has_general = not granted.isdisjoint(VIEW)

    def visible_tags(with_general: bool) -> dict[Any, list[Any]]:
        own = {tag.id for tag in tags if any(f"tag{tag.id}.{view}" in granted for view in VIEW)}
        return public_lineages(
            tags, lambda tag: tag.id in own if tag.is_restricted else with_general
        )

    for_guests = visible_tags(has_general)
    if config.members_only or not (has_general or for_guests):
        forum.closed_by = None if has_general else "guests lack viewForum"
        return Access(visible_tags(with_general=True), includes_untagged=True)
    if not _are_enough(forum, tags, for_guests):
        raise InputError(
            f"Guests may view too few of the tags in {forum.name}, so Flarum shows them nothing. "
            "To read the discussions without a restricted tag, set source.members_only = true."
        )
    return Access(for_guests, includes_untagged=has_general)


def _are_enough(forum: ForumDatabase, tags: list[AnyRow], visible: dict[Any, list[Any]]) -> bool:
    """Flarum only opens to those who may view as many tags as a discussion must have."""
    primary = {tag.id for tag in tags if tag.position is not None}
    secondary = {tag.id for tag in tags if tag.position is None and not tag.parent_id}
    for kind, setting, installed in ((primary, MIN_PRIMARY, "1"), (secondary, MIN_SECONDARY, "0")):
        minimum = (forum.settings("settings", "value", key=setting) or [installed])[0]
        if minimum.isdecimal() and len(kind & visible.keys()) < min(len(kind), int(minimum)):
            return False
    return True


PRESET = Preset(
    "Flarum",
    "",
    ("discussions", "first_post_id", "posts"),
    TABLES,
    questions,
    replies,
    category_names=lambda forum: [tag.name for tag in _tags(forum) or ()],
)
