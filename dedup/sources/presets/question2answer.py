"""Question2Answer, which records the original of a question closed as a duplicate."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.io.database import AnyRow
from dedup.sources.connection import Among, ForumDatabase, TableSpec
from dedup.sources.presets.base import Preset, column_values, lineages, optional
from dedup.sources.rows import Row

# Hidden and queued posts have other types, such as Q_HIDDEN and A_QUEUED.
QUESTION, ANSWER, COMMENT = "Q", "A", "C"
EVERYONE = "150"  # QA_PERMIT_ALL
OPTIONS = ("permit_view_q_page", "do_close_on_select", "site_url")

TABLES = {
    "posts": TableSpec(
        "postid type title content format created categoryid closedbyid",
        "netvotes selchildid acount userid parentid",
        rows=[Among("type", [QUESTION, ANSWER, COMMENT])],
        question_rows=[Among("type", [QUESTION])],
    ),
    "categories": TableSpec("categoryid title", "parentid"),
    "options": TableSpec("title content", rows=[Among("title", OPTIONS)]),
}


def questions(forum: ForumDatabase, _config: SourceConfig) -> Iterator[Row]:
    posts, table = forum.table("posts"), forum.table("categories")
    categories = sa.select(table.c.categoryid, optional(table, "parentid"), table.c.title)
    names = {
        key: [category.title for category in line]
        for key, line in lineages(forum.rows(categories)).items()
    }
    permitted = forum.settings("options", "content", title="permit_view_q_page")
    if permitted and permitted != [EVERYONE]:
        forum.closed_by = "permit_view_q_page leaves guests out"
    accepting_closes = forum.settings("options", "content", title="do_close_on_select") == ["1"]
    query = sa.select(
        *_post_columns(posts),
        posts.c.title,
        posts.c.categoryid,
        posts.c.closedbyid,
        optional(posts, "netvotes").label("votes"),
        optional(posts, "selchildid").label("selected"),
        optional(posts, "acount").label("answers"),
    ).where(posts.c.type == QUESTION)
    return (
        _as_post(row)
        | {
            "category": names.get(row.categoryid),
            "url": f"/index.php?qa={row.id}",  # works whatever the site's URL structure
            "answered": bool(row.selected or row.answers),
            "closed": bool(row.closedbyid or (accepting_closes and row.selected)),
        }
        for row in forum.each(query)
    )


def replies(forum: ForumDatabase, _config: SourceConfig) -> Iterator[Row]:
    """The answers, and the comments on a question or on an answer that is shown."""
    posts = forum.table("posts", "parentid")
    answers, asked = posts.alias("answers"), posts.alias("questions")
    query = (
        sa.select(
            *_post_columns(posts),
            asked.c.postid.label("question_id"),
            optional(asked, "selchildid").label("selected"),
        )
        .select_from(posts)
        .outerjoin(answers, (answers.c.postid == posts.c.parentid) & (answers.c.type == ANSWER))
        .join(asked, asked.c.postid == sa.func.coalesce(answers.c.parentid, posts.c.parentid))
        .where(posts.c.type.in_([ANSWER, COMMENT]), asked.c.type == QUESTION)
    )
    return (_as_post(row) | {"accepted": row.id == row.selected} for row in forum.each(query))


def _post_columns(posts: sa.TableClause) -> list[sa.ColumnElement[Any]]:
    return [
        posts.c.postid.label("id"),
        posts.c.content.label("body"),
        posts.c.format,
        posts.c.created.label("created_at"),
        optional(posts, "userid").label("author"),
    ]


def _as_post(row: AnyRow) -> dict[str, Any]:
    return row._asdict() | {"markup": row.format if row.format in ("html", "markdown") else "plain"}


def duplicates(forum: ForumDatabase) -> list[AnyRow]:
    posts = forum.table("posts")
    # For any other kind of closure, closedbyid names a note.
    originals = posts.alias("originals")
    return forum.rows(
        sa.select(posts.c.postid, originals.c.postid.label("original"))
        .join_from(posts, originals, originals.c.postid == posts.c.closedbyid)
        .where(posts.c.type == QUESTION, originals.c.type == QUESTION)
    )


PRESET = Preset(
    "Question2Answer",
    "qa_",
    ("posts", "selchildid", "posts"),
    TABLES,
    questions,
    replies,
    category_names=lambda forum: column_values(forum, "categories", "title"),
    site_urls=lambda forum: forum.settings("options", "content", title="site_url"),
    duplicates=duplicates,
)
