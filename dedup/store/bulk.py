"""Statements over many rows, in pieces that every database accepts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy as sa

from dedup.database import AnyRow, AnySelect

T = TypeVar("T")

KEYS_AT_ONCE = 900  # older SQLite builds bind 999 values
ROWS_AT_ONCE = 2000


def batched(items: Iterable[T], size: int = KEYS_AT_ONCE) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def insert(db: sa.Connection, table: sa.Table, rows: Iterable[Mapping[str, Any]]) -> None:
    for batch in batched(rows, ROWS_AT_ONCE):
        db.execute(table.insert(), batch)


def delete(db: sa.Connection, column: sa.Column[Any], keys: Iterable[Any]) -> None:
    for batch in batched(keys):
        db.execute(sa.delete(column.table).where(column.in_(batch)))


def select(
    db: sa.Connection, query: AnySelect, column: sa.Column[Any], keys: Iterable[Any]
) -> Iterator[AnyRow]:
    for batch in batched(keys):
        yield from db.execute(query.where(column.in_(batch))).all()


def stream(db: sa.Connection, query: AnySelect) -> Iterator[AnyRow]:
    """Rows in bounded memory. The connection can do nothing else until they end."""
    with db.execute(query.execution_options(yield_per=ROWS_AT_ONCE)) as result:
        for part in result.partitions():
            yield from part


def execute(db: sa.Connection, statement: sa.Executable, rows: Sequence[Mapping[str, Any]]) -> None:
    """Run the statement once for each row, and so not at all for none."""
    if rows:
        db.execute(statement, rows)


def count(db: sa.Connection, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> int:
    return db.scalar(sa.select(sa.func.count()).select_from(table).where(*conditions)) or 0
