"""Read some columns of some rows of a dump's tables."""

import codecs
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import NamedTuple

from dedup.errors import InputError
from dedup.sources.sqldump import grammar, values
from dedup.sources.sqldump.grammar import unquoted
from dedup.sources.sqldump.scanner import Scanner, scanning
from dedup.sources.sqldump.tables import DumpedTable, SqlDump

Filters = Sequence[tuple[int, Set[bytes]]]  # a wanted cell, and the values of the rows to keep

ENCODING_NAMES = {"koi8r": "koi8-r", "koi8u": "koi8-u", "utf8mb3": "utf8", "utf8mb4": "utf8"}
UNDECLARED = ("", "sql_ascii", "binary")
ASCII_SAFE = re.compile(r"utf-8|ascii|iso8859-\d+|cp125\d|cp8[56]\d|koi8-.|euc_..")


class _Layout(NamedTuple):
    width: int  # of a statement's rows
    indices: tuple[int, ...]  # of the wanted cells


class RowReader:
    """Reads tables in one pass if they are asked for in the dump's order. Close it afterwards."""

    def __init__(self, dump: SqlDump, encoding: str | None) -> None:
        self._dump, self._encoding = dump, encoding
        self._resources = ExitStack()
        self._scanner: Scanner | None = None

    def close(self) -> None:
        self._scanner = None
        self._resources.close()

    def rows(
        self, table: DumpedTable, wanted: Sequence[str], only: Mapping[str, Set[bytes]]
    ) -> Iterator[list[object]]:
        """Yield the wanted columns, of the rows whose cells under `only` are among its values.

        Those must be numbers or plain words, as they are compared before any cell is decoded.
        """
        if not table.end or not all(only.values()):
            return
        dump, columns, codec = self._dump, self._dump.columns(table), self._codec(table)
        converters = [values.converter(columns[name], codec, dump.dialect) for name in wanted]
        filters = [(wanted.index(name), kept) for name, kept in only.items()]
        literal_value = partial(values.literal_value, has_escapes=table.has_escapes)
        names, scanner = (tuple(columns), tuple(wanted)), self._scanner_at(table.start)
        try:
            for statement in _statements_of(table, scanner):
                read = _copied_rows if statement["copy"] else _inserted_rows
                decode = values.copy_value if statement["copy"] else literal_value
                for cells in read(scanner, _layout(statement["columns"], *names), filters):
                    yield [
                        None if (value := decode(cell)) is None else convert(value)
                        for cell, convert in zip(cells, converters, strict=True)
                    ]
        except values.NotDumpedError as error:
            generated = [name for name in wanted if re.search(r"\bas \(", columns[name].type)]
            raise InputError(
                f"{dump.name} has no values for the column {', '.join(error.args or generated)} "
                f"of {table.name}, as is usual for a generated one. In source.where, use the "
                'columns that it is made from; under [source.columns], set its field to "".'
            ) from None
        except (ValueError, IndexError):
            # The row stays out of the message, as it may be private.
            raise InputError(
                f"{dump.name} has a row of {table.name} that is not plain values for that table's "
                "columns. Dump the database with pg_dump or mysqldump, whose output can be read."
            ) from None

    def _scanner_at(self, offset: int) -> Scanner:
        if not self._scanner or self._scanner.offset > offset:
            self.close()
            text = self._resources.enter_context(self._dump.reopen())
            opened = scanning(text, self._dump.name, "Reading the backup", self._dump.size)
            self._scanner = self._resources.enter_context(opened)
        self._scanner.seek(offset)
        return self._scanner

    def _codec(self, table: DumpedTable) -> str | None:
        """Python's name for the table's encoding, or None if nothing says what that is."""
        name = (self._encoding or table.encoding or "").lower()
        if name in UNDECLARED:
            return None
        if name == "latin1" and self._dump.dialect.server == "mysql":
            return "cp1252"
        try:
            codec = codecs.lookup(ENCODING_NAMES.get(name, re.sub(r"^win(?=\d)", "cp", name))).name
        except LookupError:
            codec = ""
        if not ASCII_SAFE.fullmatch(codec):
            raise InputError(
                f"{self._dump.name} cannot be read in the encoding {name[:40]}. Dump it again with "
                "`pg_dump --encoding=UTF8` or `mysqldump --default-character-set=utf8mb4`."
            )
        return codec


def _statements_of(table: DumpedTable, scanner: Scanner) -> Iterator[re.Match[bytes]]:
    """Yield each COPY or INSERT into the table, with the scanner before its first row."""
    while scanner.offset < table.end and (found := scanner.next_statement()):
        if found["table"] and not found["create"] and unquoted(found["table"]) == table.name:
            yield found
        else:
            scanner.skip_rest(found)


@lru_cache(16)
def _layout(listed: bytes | None, defined: tuple[str, ...], wanted: tuple[str, ...]) -> _Layout:
    """A statement lists its columns, or else has all that the table defines."""
    names = tuple(map(unquoted, re.findall(grammar.IDENTIFIER, listed))) if listed else defined
    if lacking := [name for name in wanted if name not in names]:
        raise values.NotDumpedError(*lacking)
    return _Layout(len(names), tuple(map(names.index, wanted)))


def _copied_rows(scanner: Scanner, layout: _Layout, filters: Filters) -> Iterator[list[bytes]]:
    filters = [(layout.indices[place], kept) for place, kept in filters]
    for block in scanner.lines_until(grammar.END_OF_COPY):
        lines = block.replace(b"\r", b"").split(b"\n")[1:]  # a text's own \r is escaped
        for index, kept in filters:
            lines = [line for line in lines if line.split(b"\t", index + 1)[index] in kept]
        for line in lines:
            if len(cells := line.split(b"\t")) != layout.width:
                raise ValueError("another number of cells")
            yield [cells[index] for index in layout.indices]


def _inserted_rows(scanner: Scanner, layout: _Layout, filters: Filters) -> Iterator[list[bytes]]:
    pattern, groups = _row_pattern(scanner.dialect, layout)
    for row in scanner.inserted_rows(pattern):
        for place, kept in filters:
            if row[groups[place]].strip(b"'\" \t\r\n") not in kept:
                break
        else:
            yield [scanner.data[row.start(group) : row.end(group)] for group in groups]


@lru_cache(16)
def _row_pattern(dialect: grammar.Dialect, layout: _Layout) -> tuple[re.Pattern[bytes], list[int]]:
    """A pattern for one row, and the number of each wanted cell's group in it."""
    captured = sorted(set(layout.indices))
    groups = [captured.index(index) + 1 for index in layout.indices]
    return grammar.row_pattern(dialect, layout.width, captured), groups
