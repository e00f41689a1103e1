"""bbPress, whose forums, topics and replies are rows among a WordPress site's other posts."""

import html
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.io.database import AnyRow, AnySelect
from dedup.sources.connection import Among, ForumDatabase, TableSpec
from dedup.sources.presets.base import Preset, look_up, optional, public_lineages
from dedup.sources.rows import Row, as_text

PUBLISHED, CLOSED = "publish", "closed"
NO_FORUM = 0
FORUM_META = "_bbp_forum_id"
PRIVATE_META = "_bbp_reply_is_private"  # set by the plugin Private Replies

TABLES = {
    "posts": TableSpec(
        "ID post_type post_parent post_status post_password post_title post_content post_date_gmt",
        "post_author post_name",
        rows=[Among("post_type", ["forum", "topic", "reply"])],
        question_rows=[Among("post_type", ["forum", "topic"])],
    ),
    "postmeta": TableSpec(
        "post_id meta_key meta_value", rows=[Among("meta_key", [FORUM_META, PRIVATE_META])]
    ),
    "options": TableSpec("option_name option_value", rows=[Among("option_name", ["home"])]),
}


def questions(forum: ForumDatabase, _config: SourceConfig) -> Iterator[Row]:
    query, names = _public_topics(forum)
    return (
        row._asdict()
        | {
            "markup": "html",
            "category": [html.unescape(as_text(name)) for name in names(row)],
            "url": f"/?p={row.id}",  # works whatever the site's slugs
            "closed": row.post_status == CLOSED,
        }
        for row in forum.each(query)
    )


def replies(forum: ForumDatabase, _config: SourceConfig) -> Iterator[Row]:
    topics, posts = _public_topics(forum)[0].subquery(), forum.table("posts")
    query = (
        sa.select(*_post_columns(posts), posts.c.post_parent.label("question_id"))
        .join_from(posts, topics, topics.c.id == posts.c.post_parent)
        .where(posts.c.post_type == "reply", posts.c.post_status == PUBLISHED)
        .where(posts.c.post_password == "")
    )
    if forum.has("postmeta"):
        meta = forum.table("postmeta")
        is_private = (meta.c.meta_key == PRIVATE_META) & meta.c.meta_value.not_in(["", "0"])
        query = query.where(~sa.exists().where(meta.c.post_id == posts.c.ID, is_private))
    return (row._asdict() | {"markup": "html"} for row in forum.each(query))


def _post_columns(posts: sa.TableClause) -> list[sa.ColumnElement[Any]]:
    return [
        posts.c.ID.label("id"),
        posts.c.post_content.label("body"),
        posts.c.post_date_gmt.label("created_at"),
        optional(posts, "post_author").label("author"),
    ]


def _public_topics(forum: ForumDatabase) -> tuple[AnySelect, Callable[[AnyRow], list[Any]]]:
    """The query for the topics that guests can see, and a way to name each one's forums."""
    posts = forum.table("posts")
    public = public_lineages(
        _forums(forum), lambda row: row.post_status == PUBLISHED and not row.post_password
    )
    by_meta = {
        topic: public.get(forum_id, [])
        for topic, forum_id in _forums_in_meta(forum).items()
        if forum_id == NO_FORUM or forum_id in public
    }
    query = sa.select(
        *_post_columns(posts),
        posts.c.post_title.label("title"),
        posts.c.post_parent,
        posts.c.post_status,
    ).where(
        posts.c.post_type == "topic",
        posts.c.post_status.in_([PUBLISHED, CLOSED]),
        posts.c.post_password == "",
        posts.c.post_parent.in_(list(public)) | posts.c.ID.in_(_listed(by_meta)),
    )
    return query, lambda row: public[row.post_parent] if row.post_parent else by_meta[row.id]


def _listed(ids: Iterable[int]) -> sa.BindParameter[Any]:
    """A list that is written into the query, since it may be too long for parameters."""
    return sa.bindparam(None, list(ids), sa.Integer, expanding=True, literal_execute=True)


def _forums(forum: ForumDatabase) -> list[AnyRow]:
    posts = forum.table("posts")
    names = ("ID", "post_parent", "post_title", "post_status", "post_password")
    return forum.rows(
        sa.select(*(posts.c[name] for name in names)).where(posts.c.post_type == "forum")
    )


def _forums_in_meta(forum: ForumDatabase) -> dict[int, int | None]:
    """The forum of each topic without a parent, for which bbPress goes by the topic's meta."""
    posts = forum.table("posts")
    is_orphan = (posts.c.post_type == "topic") & (posts.c.post_parent == NO_FORUM)
    if not forum.rows(sa.select(posts.c.ID).where(is_orphan).limit(1)):
        return {}
    if not forum.offers("postmeta"):
        forum.warnings.append(
            f"Topics without a parent are left out, since their forums are named in the table "
            f"postmeta, which {forum.name} lacks or withholds."
        )
        return {}
    meta = forum.table("postmeta")
    is_its_forum = (meta.c.post_id == posts.c.ID) & (meta.c.meta_key == FORUM_META)
    query = sa.select(posts.c.ID, meta.c.meta_value).outerjoin(meta, is_its_forum).where(is_orphan)
    named = ((topic, as_text(value) or "0") for topic, value in forum.rows(query))
    return {topic: int(value) if value.isdecimal() else None for topic, value in named}


def linked_topics(forum: ForumDatabase, kind: str, values: Set[str]) -> dict[str, str]:
    posts = forum.table("posts")
    is_topic, is_reply = posts.c.post_type == "topic", posts.c.post_type == "reply"
    if kind == "post":
        topic = sa.case((is_reply, posts.c.post_parent), else_=posts.c.ID)
        return look_up(forum, posts.c.ID, topic, map(int, values), is_topic | is_reply)
    slugs = {quote(slug).lower(): slug for slug in values}  # as WordPress stores them
    found = look_up(forum, optional(posts, "post_name"), posts.c.ID, slugs, is_topic)
    return {slugs[stored]: topic for stored, topic in found.items() if stored in slugs}


def is_installed(forum: ForumDatabase) -> bool:
    posts = forum.table("posts")
    ours = posts.c.post_type.in_(["forum", "topic"])
    return bool(forum.rows(sa.select(posts.c.ID).where(ours).limit(1)))


PRESET = Preset(
    "bbPress",
    "wp_",
    ("posts", "post_date_gmt", "posts"),
    TABLES,
    questions,
    replies,
    category_names=lambda forum: [row.post_title for row in _forums(forum)],
    site_urls=lambda forum: forum.settings("options", "option_value", option_name="home"),
    linked_topics=linked_topics,
    is_installed=is_installed,
)
