"""What a preset is, and pieces of query that several engines need."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.io.database import AnyRow
from dedup.sources.connection import ForumDatabase, TableSpec
from dedup.sources.rows import Row


@dataclass(frozen=True)
class Preset:
    title: str
    prefix: str  # as installed
    signature: tuple[str, str, str]  # a table, a column of it that is telling, and another table
    tables: Mapping[str, TableSpec]
    questions: Callable[[ForumDatabase, SourceConfig], Iterator[Row]]
    # Pairs of ids, or None if this forum does not record them.
    duplicates: Callable[[ForumDatabase], Iterable[Sequence[object]] | None] | None = None
    is_installed: Callable[[ForumDatabase], bool] | None = None  # if its tables do not prove it


def optional(table: sa.FromClause, *names: str) -> sa.ColumnElement[Any]:
    """The first of these columns that this version of the engine has, or NULL."""
    return next((table.c[name] for name in names if name in table.c), sa.null())


def public_lineages(
    categories: Iterable[AnyRow], is_public: Callable[[Any], object]
) -> dict[Any, list[Any]]:
    """For each category that is public, as all above it are: its name, then theirs.

    The rows start with an id, the parent's id and a name.
    """
    return {
        key: [category[2] for category in line]
        for key, line in lineages(categories).items()
        if all(map(is_public, line))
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
    """The forums that the config lists, or else those that guests can read."""
    if config.forum_ids is not None:
        return set(config.forum_ids)
    if not (readable := for_guests(forum)):
        raise InputError(
            f"The permissions in {forum.name} show no forum that guests can read. "
            "List the forums to use in the config, as in source.forum_ids = [2, 3]."
        )
    return readable
