"""A connection to the forum's database on which nothing can be written."""

from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from copy import copy
from itertools import chain
from operator import methodcaller
from typing import Any, NamedTuple

import sqlalchemy as sa

from dedup.errors import DedupError, InputError
from dedup.io.database import AnyRow, AnySelect, Database
from dedup.sources.rows import as_text

READ_ONLY = {
    "sqlite": ["PRAGMA query_only = ON", "PRAGMA busy_timeout = {seconds}000"],
    "postgresql": [
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        "SET LOCAL lock_timeout = '{seconds}s'",
    ],
    "mysql": ["SET SESSION TRANSACTION READ ONLY", "SET SESSION lock_wait_timeout = {seconds}"],
}
LOCK_WAIT_SECONDS = 30
ROWS_AT_ONCE = 1000
# What a server says when a right is lacking, or a column: PostgreSQL's code, then MySQL's.
DENIED, NO_COLUMN = {"42501", 1142, 1143}, {"42703", 1054}


class Among(NamedTuple):
    """The rows in which a column has one of these values."""

    column: str
    values: Sequence[str]


class NamedBy(NamedTuple):
    """The rows in which a column has a value that another table's column has."""

    column: str
    table: str
    key: str


class TableSpec(NamedTuple):
    """What is read of one of an engine's tables. Of a backup, nothing else is kept."""

    required: str  # columns, separated by spaces; the first is the key that it is joined by
    optional: str = ""  # columns that some versions lack, or that only replies need
    rows: Sequence[Among | NamedBy] = ()  # which rows are needed
    question_rows: Sequence[Among | NamedBy] = ()  # which of those, if no replies are read
    lookup: str = ""  # any further columns by which rows are looked up

    @property
    def columns(self) -> list[str]:
        return [*self.required.split(), *self.optional.split()]


class ForumDatabase:
    """The tables of a forum, live or copied from a backup, and the ways to query them."""

    if_table_is_missing = "Check source.preset and source.prefix."

    def __init__(self, connection: sa.Connection, name: str) -> None:
        self.connection, self.name = connection, name
        self._prefix = ""
        self._specs: Mapping[str, TableSpec] = {}
        self.closed_by: str | None = None  # a setting that keeps guests out of the whole site
        self.warnings: list[str] = []

    def for_engine(self, prefix: str, specs: Mapping[str, TableSpec]) -> "ForumDatabase":
        """Return this database with an engine's tables named without their prefix."""
        forum = copy(self)
        forum._prefix, forum._specs, forum.warnings = prefix, specs, []
        return forum

    def table_names(self) -> list[str]:
        inspector = sa.inspect(self.connection)
        names = inspector.get_table_names() + inspector.get_view_names()
        return sorted(name for name in names if not name.startswith("dedup_"))

    def column_names(self, name: str) -> list[str]:
        return list(self.column_types(name))

    def column_types(self, name: str) -> Mapping[str, object]:
        """The columns of any table or view, whose name may start with its schema's."""
        schema, _, bare = name.rpartition(".")
        try:
            columns = sa.inspect(self.connection).get_columns(bare, schema or None)
        except sa.exc.NoSuchTableError:
            raise self._no_table(name, "Check its name in the config.") from None
        return {column["name"]: column["type"] for column in columns}

    def has(self, name: str) -> bool:
        # table_names() will not do: MySQL leaves out the tables that we may not read, and one of
        # those may say what is private. This raises an error instead.
        with self._asking_for_grant(name):
            return sa.inspect(self.connection).has_table(self._prefix + name)

    def table(self, name: str, also_required: str = "") -> sa.TableClause:
        """One of the engine's tables, with those columns of its spec that this version has."""
        spec, full_name = self._specs[name], self._prefix + name
        if not self.has(name):
            raise self._no_table(full_name, self.if_table_is_missing)
        probe = sa.select(sa.text("*")).select_from(sa.table(full_name)).limit(0)
        with self._asking_for_grant(name), self.connection.execute(probe) as nothing:
            present = list(nothing.keys())
        required = f"{spec.required} {also_required}".split()
        if missing := [column for column in required if column not in present]:
            raise InputError(
                f"The table {full_name} in {self.name} has no column {missing[0]}. "
                "Check source.preset, or read this version of the engine with a SELECT."
            )
        return sa.table(full_name, *(sa.column(name) for name in spec.columns if name in present))

    def offers(self, name: str) -> bool:
        """Whether one of the engine's tables is there, and we may read its required columns."""
        table = sa.table(self._prefix + name, *map(sa.column, self._specs[name].required.split()))
        with self._unless_unavailable():
            if sa.inspect(self.connection).has_table(table.name):
                return not self.rows(sa.select(table).limit(0))
        return False

    def optional_rows(self, name: str, columns: str, /, **equal: object) -> list[AnyRow] | None:
        """The distinct rows of an engine's table, or None if it is absent or not ours to read.

        This is for tables that hide no post. Some hold secrets, so operators may withhold them.
        """
        if not self.offers(name):
            return None
        table = sa.table(self._prefix + name, *map(sa.column, self._specs[name].columns))
        query = sa.select(*(table.c[column] for column in columns.split())).filter_by(**equal)
        return self.rows(query.distinct())

    def settings(self, name: str, column: str, /, **equal: object) -> list[str] | None:
        """Return one column of the matching rows as text, or None if the table cannot be read."""
        rows = self.optional_rows(name, column, **equal)
        return None if rows is None else [as_text(value) for (value,) in rows]

    def may_read(self, column: sa.ColumnElement[Any]) -> bool:
        """Whether we may read a column. PostgreSQL also lists the columns that it withholds."""
        with self._unless_unavailable():
            return not self.rows(sa.select(column).limit(0))
        return False

    @contextmanager
    def _unless_unavailable(self) -> Iterator[None]:
        try:
            with self.connection.begin_nested():
                yield
        except sa.exc.DBAPIError as error:
            if not _has_code(error, DENIED | NO_COLUMN) and "no such column" not in str(error.orig):
                raise

    @contextmanager
    def _asking_for_grant(self, name: str) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            if not _has_code(error, DENIED):
                raise
            self.connection.rollback()  # PostgreSQL answers nothing more until then
            quote = self.connection.dialect.identifier_preparer.quote
            user, table = (
                self.connection.scalar(sa.text("SELECT CURRENT_USER")),
                self._prefix + name,
            )
            if self.connection.dialect.name == "postgresql":
                grant = f"{quote(table)} TO {quote(user)}"
            else:
                account = "'@'".join(user.rsplit("@", 1))
                database = quote(self.connection.engine.url.database or "")
                grant = f"{database}.{quote(table)} TO '{account}'"
            raise DedupError(
                f"Permission is denied for the table {table} in {self.name}. "
                f"As the database's owner, run: GRANT SELECT ON {grant};"
            ) from None

    def rows(self, query: AnySelect) -> list[AnyRow]:
        return list(self.connection.execute(query))

    def each(self, query: AnySelect) -> Iterator[Any]:
        """The query's rows, without holding them all. It is sent when the first is asked for."""
        with self.stream(query) as result:
            # SQLAlchemy's own rows take several times as long to turn into dictionaries.
            record: Any = namedtuple("Record", result.keys())  # type: ignore[misc]
            yield from map(record._make, chain.from_iterable(result.partitions(ROWS_AT_ONCE)))

    def stream(self, query: AnySelect | str) -> sa.CursorResult[*tuple[Any, ...]]:
        options: dict[str, Any] = {"stream_results": True, "max_row_buffer": ROWS_AT_ONCE}
        if isinstance(query, str):  # the user's own SQL, in which : and % mean no parameter
            options["no_parameters"] = True
            return self.connection.exec_driver_sql(query, execution_options=options)
        return self.connection.execute(query, execution_options=options)

    def _no_table(self, name: str, fix: str) -> InputError:
        others = self.table_names()
        listed = ", ".join(others[:8]) + (", ..." if len(others) > 8 else "")
        return InputError(f"{self.name} has no table {name!r} (it has {listed or 'none'}). {fix}")


@contextmanager
def read_only(database: Database) -> Iterator[ForumDatabase]:
    if database.file and not database.file.is_file():
        raise InputError(f"The database {database.file} does not exist. Check the path.")
    with database.explaining("source"), database.connect() as connection:
        for statement in READ_ONLY.get(database.kind, []):
            connection.exec_driver_sql(statement.format(seconds=LOCK_WAIT_SECONDS))
        if database.kind == "sqlite":  # it stores whatever bytes it is given
            driver: Any = connection.connection.driver_connection
            driver.text_factory = methodcaller("decode", "utf-8", "replace")
        elif connection.dialect.driver == "psycopg":
            _allow_any_bytes(connection)
        yield ForumDatabase(connection, str(database))


def _has_code(error: sa.exc.DBAPIError, codes: Set[object]) -> bool:
    """A code is the same in whatever language the server words its messages."""
    cause: Any = error.orig
    return not codes.isdisjoint([getattr(cause, "sqlstate", None), *cause.args[:1]])


def _allow_any_bytes(connection: sa.Connection) -> None:
    """Read a SQL_ASCII database's text as bytes, since it refuses to send faulty UTF-8."""
    from psycopg.adapt import Loader

    driver: Any = connection.connection.driver_connection
    if driver.info.parameter_status("server_encoding") != "SQL_ASCII":
        return

    class LenientLoader(Loader):
        def load(self, data: Any) -> str:
            return as_text(bytes(data))

    for kind in ("text", "varchar", "bpchar", "name", 0):  # 0 stands for enums and the like
        driver.adapters.register_loader(kind, LenientLoader)

    @sa.event.listens_for(connection, "before_cursor_execute")
    def choose_encoding(_connection: object, _cursor: object, statement: str, *_: object) -> None:
        # The driver cannot send other statements unless it speaks UTF-8.
        driver.execute(f"SET client_encoding = {'SQL_ASCII' if statement.isascii() else 'UTF8'}")
