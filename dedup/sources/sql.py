"""Questions in a database: a known engine's, a table's, or those that a SELECT returns."""

import re
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import chain
from typing import Any
from uuid import UUID

import sqlalchemy as sa

from dedup.config import ColumnNames, SourceConfig
from dedup.errors import InputError
from dedup.io.database import AnySelect, Database
from dedup.records import Link
from dedup.sources.base import Questions, Replies, Source
from dedup.sources.connection import ROWS_AT_ONCE, ForumDatabase, read_only
from dedup.sources.presets import PRESETS
from dedup.sources.replies import to_replies
from dedup.sources.row_filter import RowHashFilter
from dedup.sources.rows import REVIEW_FIELDS, PlacedRows, Row, find_columns, read_rows
from dedup.sources.visibility import visibility_columns

SELECT = re.compile(r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*(?:select|with)\b", re.IGNORECASE | re.DOTALL)
BACKUP = "the backup "  # starts a backup's identity


def main_table(config: SourceConfig) -> str:
    if not config.preset:
        return config.table
    preset = PRESETS[config.preset]
    return (preset.prefix if config.prefix is None else config.prefix) + preset.signature[0]


class TableSource(Source):
    """What a live database and its backup have in common."""

    def __init__(self, config: SourceConfig) -> None:
        if config.preset and config.query:
            raise InputError("source.preset and source.query exclude each other. Remove one.")
        if config.where and (config.preset or config.query):
            raise InputError("source.where goes with source.table, not with a preset or a query.")
        if config.query and not SELECT.match(config.query):
            raise InputError("source.query must be one SELECT statement.")
        self.config = config
        self._preset = PRESETS[config.preset] if config.preset else None
        self._part = "a query" if config.query else main_table(config)
        self._prefix = self._part.removesuffix(self._preset.signature[0]) if self._preset else ""

    @abstractmethod
    def _open(self) -> AbstractContextManager[ForumDatabase]: ...

    @abstractmethod
    def _column_names(self) -> list[str]:
        """All of the plain table's."""

    def continues(self, identity: str) -> bool:
        # Each backup has a new name, and nothing in it says where its database is.
        return identity.startswith(BACKUP) and identity.endswith(f" ({self._part})")

    def questions(self, row_filter: RowHashFilter | None = None) -> Questions:
        with closing(
            self._placed_rows(row_filter)
        ) as rows:  # a bad row lets go of the database too
            yield from read_rows(rows, self._placed_rows, self.config)

    def replies_in_table(self, row_filter: RowHashFilter | None = None) -> Replies:
        """The replies in the table or SELECT that source.replies names."""
        named = self.config.replies or ""
        selection = {"query": named} if SELECT.match(named) else {"query": None, "table": named}
        config = self.config.model_copy(update={"where": None, **selection})

        def rows() -> PlacedRows:
            with self._open() as forum:
                for row in _plain_rows(forum, config, config.reply_columns, None, self.warnings):
                    yield f"Reply {str(row['id'])[:40]}", row

        return to_replies(rows, self.config, row_filter)

    def check_visibility(self, *, is_first_run: bool) -> None:
        config = self.config
        if config.preset or config.query or (config.where or "").strip():
            return
        columns = visibility_columns(self._column_names())
        signs = f", as it has the column{'s' * (len(columns) > 1)} {', '.join(columns[:8])}"
        doubt = (
            f"The table {config.table} may hold deleted or private questions"
            f"{signs if columns else ''}. Say which rows are public in the config's source.where, "
            'as a SQL condition; "1 = 1" says that all are.'
        )
        # A table that the operator named, or that has been read before, goes on being read.
        is_guess = is_first_run and "table" not in config.model_fields_set
        if config.where is not None or (columns and is_guess):
            raise InputError(doubt)
        if columns:
            self.warnings.append(doubt)

    def duplicates(self) -> set[Link] | None:
        if not (self._preset and self._preset.duplicates):
            return None
        with self._open() as forum:
            pairs = self._preset.duplicates(forum)
        return None if pairs is None else {Link.between(str(a), str(b)) for a, b in pairs}

    def _placed_rows(
        self, row_filter: RowHashFilter | None = None
    ) -> Generator[tuple[str, Row], None, None]:
        with self._open() as forum:
            if self._preset:
                rows = self._preset.questions(forum, self.config)
                rows = row_filter.filter(rows, dict) if row_filter else rows
            else:
                rows = _plain_rows(
                    forum, self.config, self.config.columns, row_filter, self.warnings
                )
            for row in rows:
                yield "A row" if row["id"] is None else f"Question {str(row['id'])[:40]}", row
            if forum.closed_by and not self.config.members_only:
                self.warnings.append(
                    f"This site is for members only ({forum.closed_by}), so the store and the "
                    "exports hold members' text. Set source.members_only = true if you accept that."
                )


class SqlSource(TableSource):
    def __init__(self, url: str, config: SourceConfig) -> None:
        self._database = Database(url)
        super().__init__(config)
        self.identity = f"{self._database.place} ({self._part})"

    @contextmanager
    def _open(self) -> Iterator[ForumDatabase]:
        with read_only(self._database) as forum:
            if self._preset and self._database.kind == "mysql":
                # A TIMESTAMP is shown in the session's zone. A dump has it in UTC.
                forum.connection.exec_driver_sql("SET time_zone = '+00:00'")
            yield forum.for_engine(self._prefix, self._preset.tables) if self._preset else forum

    def _column_names(self) -> list[str]:
        with self._open() as forum:
            return forum.column_names(self.config.table)


def _plain_rows(
    forum: ForumDatabase,
    config: SourceConfig,
    columns: ColumnNames,
    row_filter: RowHashFilter | None,
    warnings: list[str],
) -> Iterator[Row]:
    query: AnySelect | str
    if config.query:
        place, query = "source.query", config.query.strip().rstrip(";")
    else:
        place, table = f"The table {config.table}", forum.plain_table(config.table)
        wanted = [
            name
            for field, name in find_columns(table.c.keys(), columns, place, warnings).items()
            if field not in REVIEW_FIELDS or forum.may_read(table.c[name])
        ]
        query = sa.select(*(table.c[name] for name in dict.fromkeys(wanted)))
        if config.where:
            query = query.where(sa.literal_column(f"({config.where}\n)"))
    with forum.stream(query) as result:
        names = list(result.keys())
        places = {
            f: names.index(c) for f, c in find_columns(names, columns, place, warnings).items()
        }
        rows = chain.from_iterable(_raw_batches(result))
        for values in row_filter.filter(rows, tuple, layout=places) if row_filter else rows:
            row = {field: values[index] for field, index in places.items()}
            if isinstance(row["id"], bytes) and len(row["id"]) == 16:  # MySQL's BINARY(16)
                row["id"] = UUID(bytes=row["id"])
            yield row


def _raw_batches(result: sa.CursorResult[*tuple[Any, ...]]) -> Iterator[Sequence[Any]]:
    """The driver's own tuples. To wrap each in a Row would take as long as to read it."""
    while batch := result.cursor_strategy.fetchmany(result, result.cursor, ROWS_AT_ONCE):
        yield batch
