"""Statements over many rows, in the quickest form that each database accepts."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any

import sqlalchemy as sa

from dedup.io.batches import batched
from dedup.io.database import AnyRow, AnySelect
from dedup.store import schema

KEYS_PER_BATCH = 900  # older SQLite builds bind 999 values
ROWS_PER_BATCH = 2000
CASES_PER_BATCH = 128  # a database tries them one by one
SQLITE_VALUES = 4000 if sqlite3.sqlite_version_info >= (3, 32) else KEYS_PER_BATCH


def insert(db: sa.Connection, table: sa.Table, rows: Iterable[Sequence[Any]]) -> None:
    """Insert rows that each have a value for every column, in the table's order."""
    for batch in batched(rows, ROWS_PER_BATCH):
        if db.dialect.driver == "psycopg":
            _copy(db, table, batch)
        elif db.dialect.name == "sqlite":
            _insert_many_rows_a_statement(db, table, batch)
        else:  # MySQL's drivers join these into long statements themselves
            names = table.c.keys()
            db.execute(table.insert(), [dict(zip(names, row, strict=True)) for row in batch])


def _copy(db: sa.Connection, table: sa.Table, rows: Sequence[Sequence[Any]]) -> None:
    driver: Any = db.connection.driver_connection
    statement = f"COPY {_with_columns(db, table)} FROM STDIN"
    failure = db.dialect.loaded_dbapi.Error
    if schema.is_escaping(db):
        rows = [schema.escape_row(table, row) for row in rows]
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row(row)
    except failure as error:
        if driver.broken:
            db.invalidate()
        raise sa.exc.DBAPIError.instance(statement, None, error, failure) from None


def _insert_many_rows_a_statement(
    db: sa.Connection, table: sa.Table, rows: Sequence[Sequence[Any]]
) -> None:
    """Use few statements, as the driver gives up the GIL for each and is slow to get it back."""
    width = len(table.c)
    converters = [c.type.dialect_impl(db.dialect).bind_processor(db.dialect) for c in table.c]
    # A date is slow to convert, and often the same throughout. Bytes need no conversion.
    converters = [
        cache(convert) if convert and not isinstance(column.type, sa.LargeBinary) else None
        for column, convert in zip(table.c, converters, strict=True)
    ]
    for batch in batched(rows, SQLITE_VALUES // width):
        values = list(chain.from_iterable(batch))
        for place, convert in enumerate(converters):
            if convert:
                values[place::width] = map(convert, values[place::width])
        marks = ",".join([f"({','.join('?' * width)})"] * len(batch))
        db.exec_driver_sql(f"INSERT INTO {_with_columns(db, table)} VALUES {marks}", tuple(values))


def _with_columns(db: sa.Connection, table: sa.Table) -> str:
    names = map(db.dialect.identifier_preparer.quote, table.c.keys())
    return f"{table.name} ({', '.join(names)})"


def update_each(
    db: sa.Connection, column: sa.Column[Any], values: Mapping[str, float], **constants: str
) -> None:
    """Give each row, named by its key, its own value in the column, and `constants` in others."""
    (key,) = column.table.primary_key
    mark = "?" if db.dialect.paramstyle == "qmark" else "%s"
    others = "".join(f"{name} = {mark}, " for name in constants)
    for batch in batched(values.items(), CASES_PER_BATCH):
        cases, keys = f"WHEN {mark} THEN {mark} " * len(batch), ",".join([mark] * len(batch))
        db.exec_driver_sql(
            f"UPDATE {column.table.name} SET {others}{column.name} = CASE {key.name} {cases}END "
            f"WHERE {key.name} IN ({keys})",
            (*constants.values(), *chain.from_iterable(batch), *dict(batch)),
        )


def _among(
    db: sa.Connection,
    statement: sa.Update | sa.Delete | AnySelect,
    column: sa.Column[Any],
    keys: Iterable[Any],
) -> Iterator[sa.CursorResult[Any]]:
    narrowed = statement.where(column.in_(sa.bindparam("keys", expanding=True)))
    for batch in batched(keys, KEYS_PER_BATCH):
        yield db.execute(narrowed, {"keys": batch})


def update(
    db: sa.Connection, statement: sa.Update, column: sa.Column[Any], keys: Iterable[Any]
) -> None:
    list(_among(db, statement, column, keys))


def delete(
    db: sa.Connection, column: sa.Column[Any], keys: Iterable[Any], *only: sa.ColumnElement[bool]
) -> None:
    list(_among(db, sa.delete(column.table).where(*only), column, keys))


def select(
    db: sa.Connection, query: AnySelect, column: sa.Column[Any], keys: Iterable[Any]
) -> Iterator[AnyRow]:
    return chain.from_iterable(result.all() for result in _among(db, query, column, keys))


def stream_batches(db: sa.Connection, query: AnySelect) -> Iterator[Sequence[AnyRow]]:
    """Yield a query's rows in batches. The connection can do nothing else until they end."""
    with db.execute(query.execution_options(yield_per=ROWS_PER_BATCH)) as result:
        yield from result.partitions()


def stream(db: sa.Connection, query: AnySelect) -> Iterator[AnyRow]:
    return chain.from_iterable(stream_batches(db, query))


def execute(db: sa.Connection, statement: sa.Executable, rows: Sequence[Mapping[str, Any]]) -> None:
    """Run the statement once for each row. With no rows, it is not run."""
    if rows:
        db.execute(statement, rows)


def count(db: sa.Connection, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> int:
    return db.scalar(sa.select(sa.func.count()).select_from(table).where(*conditions)) or 0
