"""Discourse, whose private messages share their tables with its public topics."""

from collections.abc import Iterator, Set
from typing import Any

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.io.database import AnySelect
from dedup.sources.connection import Among, ForumDatabase, NamedBy, TableSpec
from dedup.sources.presets.base import Preset, column_values, look_up, optional, public_lineages
from dedup.sources.rows import Row, as_text

REGULAR_POST = 1  # not a whisper or a moderator's action
ACCEPTED_FIELD = "accepted_answer_post_id"
SOLVED_TOPICS, TOPIC_ANSWERS = "discourse_solved_solved_topics", "discourse_solved_topic_answers"

TABLES = {
    "topics": TableSpec(
        "id title category_id created_at archetype deleted_at visible",
        "slug like_count user_id closed archived",
        rows=[Among("archetype", ["regular"])],
    ),
    "posts": TableSpec(
        "topic_id post_number cooked deleted_at hidden user_deleted post_type",
        "id created_at user_id",
        rows=[NamedBy("topic_id", "topics", "id"), Among("post_type", [str(REGULAR_POST)])],
        question_rows=[Among("post_number", ["1"])],
        lookup="topic_id post_number",
    ),
    "categories": TableSpec("id name read_restricted", "parent_category_id topic_id"),
    "shared_drafts": TableSpec("topic_id"),
    "site_settings": TableSpec("name value", rows=[Among("name", ["login_required"])]),
    "moved_posts": TableSpec(
        "old_topic_id new_topic_id old_post_number created_new_topic",
        rows=[Among("old_post_number", ["1"])],
    ),
    "topic_links": TableSpec("domain reflection", rows=[Among("reflection", ["t", "true"])]),
    "topic_custom_fields": TableSpec("topic_id name value", rows=[Among("name", [ACCEPTED_FIELD])]),
    SOLVED_TOPICS: TableSpec("topic_id", "id answer_post_id"),
    TOPIC_ANSWERS: TableSpec("solved_topic_id answer_post_id"),
}


def questions(forum: ForumDatabase, _config: SourceConfig) -> Iterator[Row]:
    query, categories = _public_topics(forum)
    if forum.settings("site_settings", "value", name="login_required") == ["t"]:
        forum.closed_by = "login_required is on"
    solved = {topic for topic, _ in _accepted_answers(forum)}
    return (
        row._asdict()
        | {
            "markup": "html",
            "category": categories[row.category_id],
            "url": f"/t/{row.slug or 'topic'}/{row.id}",
            "answered": row.id in solved,
            "closed": bool(row.closed or row.archived),
        }
        for row in forum.each(query)
    )


def replies(forum: ForumDatabase, _config: SourceConfig) -> Iterator[Row]:
    topics = _public_topics(forum)[0].subquery()
    posts = forum.table("posts", "id created_at")
    accepted = {as_text(post) for _, post in _accepted_answers(forum)}
    query = (
        sa.select(
            posts.c.id,
            posts.c.topic_id.label("question_id"),
            posts.c.cooked.label("body"),
            posts.c.created_at,
            optional(posts, "user_id").label("author"),
        )
        .join_from(posts, topics, topics.c.id == posts.c.topic_id)
        .where(posts.c.post_number > 1, _is_shown(posts))
    )
    return (
        row._asdict() | {"markup": "html", "accepted": str(row.id) in accepted}
        for row in forum.each(query)
    )


def _public_topics(forum: ForumDatabase) -> tuple[AnySelect, dict[Any, list[Any]]]:
    """The query for the topics that guests can see, and the names of their categories."""
    topics, posts = forum.table("topics"), forum.table("posts")
    drafts, table = forum.table("shared_drafts"), forum.table("categories")
    categories = forum.rows(
        sa.select(
            table.c.id,
            optional(table, "parent_category_id"),
            table.c.name,
            table.c.read_restricted,
            optional(table, "topic_id").label("description_id"),
        )
    )
    public = public_lineages(categories, lambda category: not category.read_restricted)
    descriptions = {category.description_id for category in categories} - {None}
    query = (
        sa.select(
            topics.c.id,
            topics.c.title,
            posts.c.cooked.label("body"),
            topics.c.created_at,
            topics.c.category_id,
            optional(topics, "slug").label("slug"),
            optional(topics, "like_count").label("votes"),
            optional(topics, "user_id").label("author"),  # negative for the system and its bots
            optional(topics, "closed").label("closed"),
            optional(topics, "archived").label("archived"),
        )
        .join_from(topics, posts, (posts.c.topic_id == topics.c.id) & (posts.c.post_number == 1))
        .where(
            topics.c.archetype == "regular",
            topics.c.deleted_at.is_(None),
            topics.c.visible == sa.true(),
            topics.c.category_id.in_(list(public)),  # only admins see a topic without a category
            topics.c.id.not_in(sorted(descriptions)),
            ~sa.exists().where(drafts.c.topic_id == topics.c.id),
            _is_shown(posts),
        )
    )
    return query, public


def _is_shown(posts: sa.TableClause) -> sa.ColumnElement[bool]:
    return sa.and_(
        posts.c.deleted_at.is_(None),
        posts.c.hidden == sa.false(),
        posts.c.user_deleted == sa.false(),
        posts.c.post_type == REGULAR_POST,
    )


def _accepted_answers(forum: ForumDatabase) -> list[tuple[Any, Any]]:
    """Pairs of a topic and a post, by the newest layout in use. The older ones' rows go stale."""
    solved = forum.rows(sa.select(forum.table(SOLVED_TOPICS))) if forum.has(SOLVED_TOPICS) else []
    if not solved:
        fields = forum.optional_rows("topic_custom_fields", "topic_id value", name=ACCEPTED_FIELD)
        return [(topic, post) for topic, post in fields or ()]
    answers = forum.optional_rows(TOPIC_ANSWERS, "solved_topic_id answer_post_id")
    if answers is None:
        return [(row.topic_id, getattr(row, "answer_post_id", None)) for row in solved]
    topics = {row.id: row.topic_id for row in solved}
    return [(topics[key], post) for key, post in answers if key in topics]


def duplicates(forum: ForumDatabase) -> list[tuple[int, int]] | None:
    """Return the merges, which move a topic's first post into a topic that was there before."""
    columns = "old_topic_id new_topic_id created_new_topic"
    moves = forum.optional_rows("moved_posts", columns, old_post_number=1)
    if moves is None:
        return None
    return [(old, new) for old, new, is_new_topic in moves if old != new and not is_new_topic]


def site_urls(forum: ForumDatabase) -> list[str]:
    """Discourse mirrors each link between its own topics, under its own host name."""
    return [f"//{host}" for host in forum.settings("topic_links", "domain", reflection=True) or ()]


def linked_topics(forum: ForumDatabase, kind: str, values: Set[str]) -> dict[str, str]:
    if kind == "post":
        posts = forum.table("posts", "id")
        return look_up(forum, posts.c.id, posts.c.topic_id, map(int, values))
    topics = forum.table("topics")
    is_regular = topics.c.archetype == "regular"
    return look_up(forum, optional(topics, "slug"), topics.c.id, values, is_regular)


PRESET = Preset(
    "Discourse",
    "",
    ("topics", "archetype", "posts"),
    TABLES,
    questions,
    replies,
    category_names=lambda forum: column_values(forum, "categories", "name"),
    site_urls=site_urls,
    linked_topics=linked_topics,
    duplicates=duplicates,
)
