"""A connection to the forum's database on which nothing can be written."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import methodcaller
from typing import Any

import sqlalchemy as sa

from dedup.database import AnyRow, AnySelect, Database
from dedup.errors import InputError

READ_ONLY = {
    "sqlite": ["PRAGMA query_only = ON"],
    "postgresql": ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"],
    "mysql": ["SET SESSION TRANSACTION READ ONLY"],
}
ROWS_AT_ONCE = 1000


class ForumDatabase:
    def __init__(self, connection: sa.Connection, name: str, prefix: str = "") -> None:
        self.connection, self.name, self.prefix = connection, name, prefix

    def table_names(self) -> list[str]:
        inspector = sa.inspect(self.connection)
        names = inspector.get_table_names() + inspector.get_view_names()
        return sorted(name for name in names if not name.startswith("dedup_"))

    def plain_table(self, name: str) -> sa.TableClause:
        """A table or view, with those of its columns that our user may read."""
        schema, _, bare = name.rpartition(".")
        try:
            columns = sa.inspect(self.connection).get_columns(bare, schema or None)
        except sa.exc.NoSuchTableError:
            raise self._no_table(name, "Set source.table, or run `dedup init URL`.") from None
        return sa.table(bare, *(sa.column(c["name"]) for c in columns), schema=schema or None)

    def has(self, name: str) -> bool:
        # Not table_names(): MySQL leaves out the tables that we may not read, and one of those may
        # say what is private. This raises instead.
        return sa.inspect(self.connection).has_table(self.prefix + name)

    def table(self, name: str, needs: str = "") -> sa.TableClause:
        """An engine's table, which must have the columns in `needs` and be readable in full."""
        if not self.has(name):
            raise self._no_table(self.prefix + name, "Check source.preset and source.prefix.")
        probe = sa.select(sa.text("*")).select_from(sa.table(self.prefix + name)).limit(0)
        with self.connection.execute(probe) as nothing:
            columns = list(nothing.keys())
        if missing := [column for column in needs.split() if column not in columns]:
            raise InputError(
                f"The table {self.prefix}{name} in {self.name} has no column {missing[0]}. "
                "Check source.preset, or read this version of the engine with source.query."
            )
        return sa.table(self.prefix + name, *map(sa.column, columns))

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
def read_only(database: Database, prefix: str = "") -> Iterator[ForumDatabase]:
    if database.file and not database.file.is_file():
        raise InputError(f"The database {database.file} does not exist. Check the path.")
    with database.explaining("source"), database.connect() as connection:
        for statement in READ_ONLY.get(database.kind, []):
            connection.exec_driver_sql(statement)
        if database.kind == "sqlite":  # it stores whatever bytes it is given
            driver: Any = connection.connection.driver_connection
            driver.text_factory = methodcaller("decode", "utf-8", "replace")
        yield ForumDatabase(connection, str(database), prefix)
