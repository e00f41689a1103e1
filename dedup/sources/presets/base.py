"""What a preset is, and pieces of query that several engines need."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.io.batches import batched
from dedup.io.database import AnyRow
from dedup.sources.connection import ForumDatabase, TableSpec
from dedup.sources.rows import Row, as_text

KEYS_AT_ONCE = 500


@dataclass(frozen=True)
class Preset:
    """How to read one engine's database."""

    title: str
    prefix: str  # as installed
    signature: tuple[str, str, str]  # a table, a column of it that is telling, and another table
    tables: Mapping[str, TableSpec]
    # These two check the tables when they are called, and only query as their rows are taken.
    questions: Callable[[ForumDatabase, SourceConfig], Iterator[Row]]
    replies: Callable[[ForumDatabase, SourceConfig], Iterator[Row]]
    category_names: Callable[[ForumDatabase], Iterable[object]]  # empty and private ones too
    # The forum's addresses on the web, where its database has them.
    site_urls: Callable[[ForumDatabase], Iterable[str] | None] = lambda _: None
    # Finds the topics that links name by a "post" or a "slug", given that word and the values.
    linked_topics: Callable[[ForumDatabase, str, Set[str]], Mapping[str, str]] = lambda *_: {}
    # Pairs of ids, or None if this forum does not record them.
    duplicates: Callable[[ForumDatabase], Iterable[Sequence[object]] | None] | None = None
    is_installed: Callable[[ForumDatabase], bool] | None = None  # if its tables do not prove it


def optional(table: sa.FromClause, *names: str) -> sa.ColumnElement[Any]:
    """Return the first of these columns that this version of the engine has, or else NULL."""
    return next((table.c[name] for name in names if name in table.c), sa.null())


def column_values(forum: ForumDatabase, table_name: str, column: str) -> list[Any]:
    return [value for (value,) in forum.rows(sa.select(optional(forum.table(table_name), column)))]


def look_up(
    forum: ForumDatabase,
    key: sa.ColumnElement[Any],
    topic: sa.ColumnElement[Any],
    values: Iterable[object],
    *conditions: sa.ColumnElement[bool],
) -> dict[str, str]:
    """The topic in the row that has each of these keys. Of several such rows, the oldest counts."""
    query = sa.select(key, topic.label("topic")).where(*conditions).order_by(topic.desc())
    found: dict[str, str] = {}
    for batch in batched(values, KEYS_AT_ONCE):
        # Anyone can write a link, and its number may be too large for the column's own type.
        kind = sa.BigInteger() if isinstance(batch[0], int) else sa.String()
        rows = forum.rows(query.where(sa.type_coerce(key, kind).in_(batch)))
        found |= {as_text(value): as_text(topic_id) for value, topic_id in rows}
    return found


def public_lineages(
    categories: Iterable[AnyRow], is_public: Callable[[Any], object]
) -> dict[Any, list[Any]]:
    """For each category that is public, as all above it are: its name, then theirs.

    The rows start with an id, the parent's id and a name. A category whose parent is missing is
    left out, since that parent may be private.
    """
    return {
        key: [category[2] for category in line]
        for key, line in lineages(categories).items()
        if all(map(is_public, line)) and not line[-1][1]
    }


def lineages(categories: Iterable[AnyRow]) -> dict[Any, list[AnyRow]]:
    """Each category's row, then its ancestors'. The rows start with an id and the parent's id."""
    by_id = {row[0]: row for row in categories}
    found = {}
    for start in by_id:
        line = [start]
        while (parent := by_id[line[-1]][1]) in by_id and parent not in line:
            line.append(parent)
        found[start] = [by_id[key] for key in line]
    return found


def readable_forums(
    forum: ForumDatabase, config: SourceConfig, for_guests: Callable[[ForumDatabase], set[Any]]
) -> set[Any]:
    """Return the forums that the config lists, or else those that guests can read."""
    if config.forum_ids is not None:
        return set(config.forum_ids)
    if not (readable := for_guests(forum)):
        raise InputError(
            f"The permissions in {forum.name} show no forum that guests can read. "
            "List the forums to use in the config, as in source.forum_ids = [2, 3]."
        )
    return readable
