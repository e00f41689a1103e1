"""A connection to the forum's database on which nothing can be written."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import methodcaller
from typing import Any, NamedTuple

import sqlalchemy as sa

from dedup.errors import InputError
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


class TableSpec(NamedTuple):
    """What is read of a table. Of a backup, nothing else is kept."""

    required: str = ""  # columns, parted by spaces; the first is the key that it is joined by
    optional: str = ""  # those that some versions lack
    only: Sequence[tuple[str, Sequence[str]]] = ()  # a column, and the values of the needed rows
    joins: tuple[str, str, str] | None = None  # a column, and the table and column that name those
    others: Sequence[str] = ()  # columns whose names may hold spaces

    @property
    def columns(self) -> list[str]:
        return [*self.required.split(), *self.optional.split(), *self.others]


class ForumDatabase:
    def __init__(
        self,
        connection: sa.Connection,
        name: str,
        prefix: str = "",
        specs: Mapping[str, TableSpec] | None = None,
    ) -> None:
        self.connection, self.name = connection, name
        self._prefix, self._specs = prefix, specs or {}
        self.closed_by: str | None = None  # a setting that keeps guests out of the whole site

    def for_engine(self, prefix: str, specs: Mapping[str, TableSpec]) -> "ForumDatabase":
        """The same database, in which an engine's tables go by their names without the prefix."""
        return ForumDatabase(self.connection, self.name, prefix, specs)

    def table_names(self) -> list[str]:
        inspector = sa.inspect(self.connection)
        names = inspector.get_table_names() + inspector.get_view_names()
        return sorted(name for name in names if not name.startswith("dedup_"))

    def column_names(self, name: str) -> list[str]:
        schema, _, bare = name.rpartition(".")
        try:
            columns = sa.inspect(self.connection).get_columns(bare, schema or None)
        except sa.exc.NoSuchTableError:
            raise self._no_table(name, "Set source.table, or run `dedup init URL`.") from None
        return [column["name"] for column in columns]

    def plain_table(self, name: str) -> sa.TableClause:
        """Any table or view."""
        schema, _, bare = name.rpartition(".")
        return sa.table(bare, *map(sa.column, self.column_names(name)), schema=schema or None)

    def has(self, name: str) -> bool:
        # Not table_names(): MySQL leaves out the tables that we may not read, and one of those may
        # say what is private. This raises instead.
        return sa.inspect(self.connection).has_table(self._prefix + name)

    def table(self, name: str) -> sa.TableClause:
        """An engine's table, which must be readable in full, with the columns in its spec."""
        spec, full_name = self._specs[name], self._prefix + name
        if not self.has(name):
            raise self._no_table(full_name, "Check source.preset and source.prefix.")
        probe = sa.select(sa.text("*")).select_from(sa.table(full_name)).limit(0)
        with self.connection.execute(probe) as nothing:
            present = list(nothing.keys())
        if missing := [column for column in spec.required.split() if column not in present]:
            raise InputError(
                f"The table {full_name} in {self.name} has no column {missing[0]}. "
                "Check source.preset, or read this version of the engine with source.query."
            )
        return sa.table(full_name, *(sa.column(name) for name in spec.columns if name in present))

    def optional_rows(self, name: str, columns: str, /, **equal: object) -> list[AnyRow] | None:
        """Some of an engine's table, or None if it is absent or not ours to read.

        For tables that hide no question. Some hold secrets, so operators may well withhold them.
        """
        table = sa.table(self._prefix + name, *map(sa.column, self._specs[name].columns))
        query = sa.select(*(table.c[column] for column in columns.split())).filter_by(**equal)
        with self._unless_denied():
            if self.has(name):
                return self.rows(query)
        return None

    def settings(self, name: str, column: str, /, **equal: object) -> list[str] | None:
        """One column of the optional rows, as text."""
        rows = self.optional_rows(name, column, **equal)
        return None if rows is None else [as_text(value) for (value,) in rows]

    def may_read(self, column: sa.ColumnElement[Any]) -> bool:
        """PostgreSQL lists the columns that it withholds, too."""
        with self._unless_denied():
            return not self.rows(sa.select(column).limit(0))
        return False

    @contextmanager
    def _unless_denied(self) -> Iterator[None]:
        try:
            with self.connection.begin_nested():
                yield
        except sa.exc.DBAPIError as error:
            if not _is_denied(error):
                raise

    def rows(self, query: AnySelect) -> list[AnyRow]:
        return list(self.connection.execute(query))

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


def _is_denied(error: sa.exc.DBAPIError) -> bool:
    """By PostgreSQL's code or MySQL's, as a server words its messages in its own language."""
    cause: Any = error.orig
    return getattr(cause, "sqlstate", None) == "42501" or cause.args[:1] in ((1142,), (1143,))


def _allow_any_bytes(connection: sa.Connection) -> None:
    """A SQL_ASCII database stores whatever it is given, yet refuses to send it as UTF-8."""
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
