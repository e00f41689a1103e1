"""Question2Answer, which records the original of a question closed as a duplicate."""

from collections.abc import Iterator

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.io.database import AnyRow
from dedup.sources.connection import ForumDatabase, TableSpec
from dedup.sources.presets.base import Preset, optional, public_lineages
from dedup.sources.rows import Row

PUBLIC_QUESTION = "Q"  # not Q_HIDDEN or Q_QUEUED
EVERYONE = "150"  # QA_PERMIT_ALL

TABLES = {
    "posts": TableSpec(
        "postid type title content format created categoryid closedbyid",
        "netvotes selchildid acount userid",
        only=[("type", [PUBLIC_QUESTION])],
    ),
    "categories": TableSpec("categoryid title", "parentid"),
    "options": TableSpec("title content", only=[("title", ["permit_view_q_page"])]),
}


def questions(forum: ForumDatabase, _config: SourceConfig) -> Iterator[Row]:
    posts = forum.table("posts")
    table = forum.table("categories")
    categories = sa.select(table.c.categoryid, optional(table, "parentid"), table.c.title)
    lineages = public_lineages(forum.rows(categories), lambda _: True)
    permitted = forum.settings("options", "content", title="permit_view_q_page")
    if permitted and permitted != [EVERYONE]:
        forum.closed_by = "permit_view_q_page leaves guests out"
    query = sa.select(
        posts.c.postid.label("id"),
        posts.c.title,
        posts.c.content.label("body"),
        posts.c.format,
        posts.c.created.label("created_at"),
        posts.c.categoryid,
        optional(posts, "netvotes").label("votes"),
        optional(posts, "selchildid").label("accepted"),
        optional(posts, "acount").label("answers"),
        optional(posts, "userid").label("author"),
        posts.c.closedbyid.label("closed"),
    ).where(posts.c.type == PUBLIC_QUESTION)
    with forum.stream(query) as result:
        for row in result:
            yield row._asdict() | {
                "markup": row.format if row.format in ("html", "markdown") else "plain",
                "category": lineages.get(row.categoryid),
                "url": f"/index.php?qa={row.id}",  # works whatever the site's URL structure
                "answered": bool(row.accepted or row.answers),
            }


def duplicates(forum: ForumDatabase) -> list[AnyRow]:
    posts = forum.table("posts")
    # For any other kind of closure, closedbyid names a note.
    originals = posts.alias("originals")
    return forum.rows(
        sa.select(posts.c.postid, originals.c.postid.label("original"))
        .join_from(posts, originals, originals.c.postid == posts.c.closedbyid)
        .where(posts.c.type == PUBLIC_QUESTION, originals.c.type == PUBLIC_QUESTION)
    )


PRESET = Preset(
    "Question2Answer", "qa_", ("posts", "selchildid", "posts"), TABLES, questions, duplicates
)
