"""Questions and replies in a database: in a known engine's tables, in one table, or a SELECT's."""

import html
import logging
import re
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import chain
from typing import Any, NamedTuple
from uuid import UUID

import sqlalchemy as sa

from dedup.config import ColumnNames, SourceConfig
from dedup.errors import DedupError, InputError
from dedup.io.database import Database
from dedup.io.files import column_key
from dedup.records import Link
from dedup.sources.base import Questions, Replies, RepliesWithheldError, Source
from dedup.sources.connection import ROWS_AT_ONCE, ForumDatabase, read_only
from dedup.sources.links import TopicLinks
from dedup.sources.presets import PRESETS
from dedup.sources.replies import to_replies
from dedup.sources.row_filter import RowHashFilter
from dedup.sources.rows import (
    REVIEW_FIELDS,
    PlacedRows,
    Row,
    as_text,
    find_columns,
    read_rows,
    warn_once,
)
from dedup.sources.visibility import PublicRows, rule_for, visibility_columns

log = logging.getLogger(__name__)

Rows = Generator[Row, None, None]

SELECT = re.compile(r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*(?:select|with)\b", re.IGNORECASE | re.DOTALL)
BACKUP = "the backup "  # starts a backup's identity
PUBLIC_REPLIES = "source.public_replies"


class Selection(NamedTuple):
    """The rows of a table or a SELECT, and the place of each of our fields in them."""

    places: dict[str, int]
    rows: Iterator[Sequence[Any]]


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
    def _open(self) -> AbstractContextManager[ForumDatabase]:
        """Open the tables of the preset's engine."""

    @abstractmethod
    def _column_names(self, table: str) -> list[str]: ...

    @abstractmethod
    def _read_table(
        self, table: str, columns: ColumnNames, where: str | None = None, also: Sequence[str] = ()
    ) -> AbstractContextManager[Selection]:
        """Read the rows that meet `where`. Each ends with the columns that `also` names."""

    @abstractmethod
    def _select(
        self, query: str, setting: str, columns: ColumnNames
    ) -> AbstractContextManager[Selection]:
        """Run the SELECT that the operator gave in this setting."""

    def continues(self, identity: str) -> bool:
        # Each backup has a new name, and nothing in it says where its database is.
        return identity.startswith(BACKUP) and identity.endswith(f" ({self._part})")

    def questions(self, row_filter: RowHashFilter | None = None) -> Questions:
        # Closed here, so that a bad row lets go of the database too.
        with closing(self._question_rows(row_filter)) as rows:
            yield from read_rows(rows, self._question_rows, self.config)

    def _question_rows(self, row_filter: RowHashFilter | None = None) -> PlacedRows:
        if not self._preset:
            return _placed("Question", self._plain_questions(row_filter))
        return _placed("Question", self._engine_rows(self._preset.questions, row_filter))

    def _engine_rows(
        self,
        read: Callable[[ForumDatabase, SourceConfig], Iterator[Row]],
        row_filter: RowHashFilter | None = None,
    ) -> Rows:
        with self._open() as forum:
            rows = read(forum, self.config)
            yield from row_filter.filter(rows, dict) if row_filter else rows
        for warning in forum.warnings:
            warn_once(self.warnings, warning)
        if forum.closed_by and not self.config.members_only:
            warn_once(
                self.warnings,
                f"This site is for members only ({forum.closed_by}), so the store and the "
                "exports hold members' text. Set source.members_only = true if you accept that.",
            )

    def _plain_questions(self, row_filter: RowHashFilter | None) -> Rows:
        config = self.config
        if config.query:
            selection = self._select(config.query, "source.query", config.columns)
        else:
            self._check_public_rows_are_named()
            selection = self._read_table(config.table, config.columns, config.where)
        with selection as (places, rows):
            for values in row_filter.filter(rows, tuple, layout=places) if row_filter else rows:
                yield _by_field(values, places)

    def _check_public_rows_are_named(self) -> None:
        if (self.config.where or "").strip():
            return
        columns = visibility_columns(self._column_names(self.config.table))
        if columns or self.config.where is not None:
            signs = f", as it has the column{'s' * (len(columns) > 1)} {', '.join(columns[:8])}"
            raise InputError(
                f"The table {self.config.table} may hold deleted or private questions"
                f"{signs if columns else ''}. Say which rows are public in the config's "
                'source.where, as a SQL condition; "1 = 1" says that all are.'
            )

    def _own_replies(self, row_filter: RowHashFilter | None, /) -> Replies | None:
        if not (preset := self._preset):
            return None
        with self._open() as forum:
            try:
                preset.replies(forum, self.config)  # this only checks the tables
            except DedupError as error:
                raise RepliesWithheldError(
                    f'No replies were read; source.replies = "" does without them. {error}',
                    are_absent=isinstance(error, InputError),
                ) from None
        return to_replies(
            lambda: _placed("Reply", self._engine_rows(preset.replies)), self.config, row_filter
        )

    def replies_in_table(self, row_filter: RowHashFilter | None = None) -> Replies:
        """The replies in the table or SELECT that source.replies names."""
        named = self.config.replies or ""
        read = self._selected_replies if SELECT.match(named) else self._public_replies
        return to_replies(lambda: _placed("Reply", read(named)), self.config, row_filter)

    def _selected_replies(self, query: str) -> Rows:
        if self.config.public_replies:
            raise InputError(f"{PUBLIC_REPLIES} does not apply to a SELECT. Move it to its WHERE.")
        with self._select(query, "source.replies", self.config.reply_columns) as (places, rows):
            yield from (_by_field(values, places) for values in rows)

    def _public_replies(self, table: str) -> Rows:
        """A table of replies has no `where`, so its rows are judged as those of a file are."""
        config, place = self.config, f"The table {table}"
        names = {column_key(name): name for name in self._column_names(table)}
        listed = {column_key(name): name for name in config.public_replies}
        if lacking := [name for key, name in listed.items() if key not in names]:
            raise InputError(f"{place} has no column {lacking[0]!r}. Check {PUBLIC_REPLIES}.")
        judged = {key: name for key, name in names.items() if key in listed or rule_for(key)}
        public = PublicRows(config.public_replies, PUBLIC_REPLIES, ignored=())
        selection = self._read_table(table, config.reply_columns, also=list(judged.values()))
        with selection as (places, rows):
            for values in rows:
                cells = dict(zip(judged, values[len(values) - len(judged) :], strict=True))
                if public.admits(cells, names, place):
                    yield _by_field(values, places)
        for warning in public.warnings(names, place):
            warn_once(self.warnings, warning)

    def topic_links(self, question_urls: Iterable[tuple[str, str]]) -> TopicLinks:
        if not self._preset:
            return TopicLinks(question_urls)
        with self._open() as forum:
            sites = list(
                filter(None, [self.config.site_url, *(self._preset.site_urls(forum) or ())])
            )
        if not (sites or self.config.url_template):
            log.info("Set source.site_url, so that replies' links to this forum are recognised.")
        return TopicLinks(question_urls, self.config.preset, sites, self._linked_topics)

    def _linked_topics(self, kind: str, values: Set[str]) -> Mapping[str, str]:
        assert self._preset
        with self._open() as forum:
            return self._preset.linked_topics(forum, kind, values)

    def category_names(self) -> set[str] | None:
        if not self._preset:
            return None
        with self._open() as forum:
            names = [as_text(name) for name in self._preset.category_names(forum) if name]
        return {*names, *map(html.unescape, names)}

    def duplicates(self) -> set[Link] | None:
        if not (self._preset and self._preset.duplicates):
            return None
        with self._open() as forum:
            pairs = self._preset.duplicates(forum)
        return None if pairs is None else {Link.between(str(a), str(b)) for a, b in pairs}


def _placed(noun: str, rows: Rows) -> PlacedRows:
    with closing(rows):
        for row in rows:
            yield "A row" if row["id"] is None else f"{noun} {str(row['id'])[:40]}", row


def _by_field(values: Sequence[Any], places: Mapping[str, int]) -> Row:
    row = {field: values[index] for field, index in places.items()}
    for field in ("id", "question_id"):
        if isinstance(row.get(field), bytes) and len(row[field]) == 16:  # MySQL's BINARY(16)
            row[field] = UUID(bytes=row[field])
    return row


class SqlSource(TableSource):
    def __init__(self, url: str, config: SourceConfig) -> None:
        self._database = Database(url)
        super().__init__(config)
        self.identity = f"{self._database.place} ({self._part})"

    @contextmanager
    def _open(self) -> Iterator[ForumDatabase]:
        assert self._preset
        with read_only(self._database) as forum:
            if self._database.kind == "mysql":
                # A TIMESTAMP is shown in the session's zone. A dump has it in UTC.
                forum.connection.exec_driver_sql("SET time_zone = '+00:00'")
            yield forum.for_engine(self._prefix, self._preset.tables)

    def _column_names(self, table: str) -> list[str]:
        with read_only(self._database) as forum:
            return forum.column_names(table)

    @contextmanager
    def _read_table(
        self, table: str, columns: ColumnNames, where: str | None = None, also: Sequence[str] = ()
    ) -> Iterator[Selection]:
        with read_only(self._database) as forum:
            types, (schema, _, name) = forum.column_types(table), table.rpartition(".")
            cells = sa.table(name, *map(sa.column, types), schema=schema or None).c
            found = find_columns(types, columns, f"The table {table}", self.warnings)
            wanted: dict[str, sa.ColumnElement[Any]] = {
                field: cells[name]
                for field, name in found.items()
                if field not in REVIEW_FIELDS or forum.may_read(cells[name])
            }
            date_type = types.get(found.get("created_at", ""))
            if self._database.kind == "mysql" and isinstance(date_type, sa.TIMESTAMP):
                # It is shown in the session's zone, which NOW() in `where` needs as it is.
                wanted["created_at"] = sa.func.unix_timestamp(wanted["created_at"])
            query = sa.select(*wanted.values(), *(cells[name] for name in also))
            if where:
                query = query.where(sa.literal_column(f"({where}\n)"))
            with forum.stream(query) as result:
                yield Selection({field: at for at, field in enumerate(wanted)}, _rows_of(result))

    @contextmanager
    def _select(self, query: str, setting: str, columns: ColumnNames) -> Iterator[Selection]:
        with read_only(self._database) as forum, forum.stream(query.strip().rstrip(";")) as result:
            names = list(result.keys())
            found = find_columns(names, columns, setting, self.warnings)
            yield Selection({f: names.index(name) for f, name in found.items()}, _rows_of(result))


def _rows_of(result: sa.CursorResult[*tuple[Any, ...]]) -> Iterator[Sequence[Any]]:
    return chain.from_iterable(result.partitions(ROWS_AT_ONCE))
