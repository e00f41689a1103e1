"""Find the tables in a dump, and read their rows."""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, BinaryIO, NamedTuple

from dedup.errors import InputError
from dedup.io.batches import progress
from dedup.sources.sqldump.grammar import (
    BRACKETS,
    DATABASE,
    DEFAULT_SCHEMA,
    END_OF_COPY,
    END_OF_ROUTINES,
    IDENTIFIER,
    MYSQL,
    SETTING,
    TYPES,
    ColumnType,
    Dialect,
    unquoted,
)
from dedup.sources.sqldump.scanner import Scanner, cut_short
from dedup.sources.sqldump.values import converter, copy_value, literal_value

Namespace = tuple[str, str]  # a database and a schema
Filters = Sequence[tuple[int, Set[bytes]]]  # a wanted cell, and the values of the rows to keep

ENCODING_NAMES = {"koi8r": "koi8-r", "koi8u": "koi8-u", "utf8mb3": "utf8", "utf8mb4": "utf8"}
UNDECLARED = ("sql_ascii", "binary")
ASCII_SAFE = re.compile(r"utf-8|ascii|iso8859-\d+|cp125\d|cp8[56]\d|koi8-.|euc_..")


@dataclass
class DumpedTable:
    name: str
    definition: bytes | None = None  # from the bracket after its name
    start: int = 0  # the offsets between which its rows lie
    end: int = 0
    encoding: str = "utf8"
    has_escapes: bool = False  # whether a backslash escapes in an ordinary string


def malformed(name: str, table: str) -> InputError:
    # The row stays out of the message, as it may be private.
    return InputError(
        f"{name} has a row of {table} that is not plain values for that table's columns. "
        "Make the dump again with pg_dump or mysqldump, and do not edit it."
    )


class SqlDump:
    """Reads the text once to find its tables, and again for the rows that are asked for."""

    def __init__(
        self,
        name: str,
        open_text: Callable[[], AbstractContextManager[BinaryIO]],
        encoding: str | None = None,
    ) -> None:
        self.name, self._open_text, self._encoding = name, open_text, encoding
        self.tables: dict[Namespace, dict[str, DumpedTable]] = {}
        self._resources = ExitStack()
        self._scanner: Scanner | None = None
        self._size: int | None = None
        try:
            scanner = self._rewind("Scanning the backup")
            self._dialect = scanner.dialect
            self._find_tables(scanner)
            self._size = scanner.offset
        finally:
            self.close()

    @property
    def ignores_case(self) -> bool:
        """Whether its database compares text so, by default."""
        return self._dialect is MYSQL

    def close(self) -> None:
        """Let go of the file until more rows are asked for."""
        self._scanner = None
        self._resources.close()

    def _rewind(self, label: str) -> Scanner:
        self.close()
        stream = self._resources.enter_context(self._open_text())
        bar = self._resources.enter_context(progress(label, total=self._size, unit="B"))
        bar.unit_scale = True
        self._scanner = Scanner(stream, self.name, bar.update)
        return self._scanner

    def _find_tables(self, scanner: Scanner) -> None:
        settings = {"search_path": DEFAULT_SCHEMA, "client_encoding": "utf8", "database": ""}
        owed: set[str] = set()
        while found := scanner.statement():
            if found["remark"]:
                remark = found["remark"][:200].decode(errors="replace")
                owed |= {last for first, last in BRACKETS if first in remark}
                owed -= {last for _, last in BRACKETS if last in remark}
                if setting := SETTING.match(remark):
                    settings[setting[1].replace("NAMES", "client_encoding")] = setting[2]
                elif database := DATABASE.fullmatch(remark):
                    settings["database"] = database[1].strip('`"')
                elif remark.startswith("DELIMITER") and remark != "DELIMITER ;":
                    scanner.skip_to(END_OF_ROUTINES)
            elif found["table"]:
                name, schema = unquoted(found["table"]), unquoted(found["schema"] or b"")
                namespace = settings["database"], schema or settings["search_path"]
                tables = self.tables.setdefault(namespace, {})
                if found["create"]:
                    tables[name] = DumpedTable(name, scanner.rest_of_statement())
                    continue
                table = tables.get(name) or tables.setdefault(name, DumpedTable(name))
                if not table.end:
                    table.start = scanner.offset - len(found[0])
                    table.encoding = settings["client_encoding"]
                    is_standard = settings.get("standard_conforming_strings") != "off"
                    table.has_escapes = self._dialect is MYSQL or not is_standard
                _skip_rows(scanner, found)
                table.end = scanner.offset
            else:
                scanner.skip_statement()
        if owed:
            raise cut_short(self.name)

    def columns(self, table: DumpedTable) -> dict[str, ColumnType]:
        """By sqlglot's tokens. Its parser gives up on a whole table for one clause it lacks."""
        from sqlglot import TokenType, tokenize
        from sqlglot.errors import SqlglotError

        if table.definition is None:
            raise InputError(
                f"{self.name} has rows of {table.name}, but not its CREATE TABLE. "
                "Make the dump again without --data-only or --no-create-info."
            )
        try:
            tokens = tokenize(table.definition.decode(errors="replace"), self._dialect.name)
        except SqlglotError:
            raise malformed(self.name, table.name) from None
        parts: list[list[Any]] = [[]]
        depth = 0
        for token in tokens:
            depth += {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}.get(token.token_type, 0)
            if not depth:
                break
            if depth == 1 and token.token_type == TokenType.COMMA:
                parts.append([])
            elif token is not tokens[0]:
                parts[-1].append(token)
        columns: dict[str, ColumnType] = {}
        for name, kind, *_ in (part for part in parts if len(part) > 1):
            is_quoted = name.token_type in (TokenType.IDENTIFIER, TokenType.STRING)
            words = f"{name.text} {kind.text} ".upper()
            if is_quoted or not re.match(f"{self._dialect.constraint} ", words):
                types = (key for key in TYPES if re.fullmatch(TYPES[key], kind.text.lower()))
                columns[name.text] = next(types, "TEXT")
        return columns

    def rows(
        self, table: DumpedTable, wanted: Sequence[str], only: Mapping[str, Set[bytes]]
    ) -> Iterator[list[object]]:
        """The wanted columns, of the rows whose cells under `only` are among its values.

        Those must be numbers or plain words, as they are compared before any cell is decoded.
        """
        if not table.end:
            return
        types, codec = self.columns(table), self._codec(table)
        converters = [converter(types[name], codec, self._dialect) for name in wanted]
        filters = [(wanted.index(name), values) for name, values in only.items()]
        literal = partial(literal_value, has_escapes=table.has_escapes)
        scanner = self._scanner
        if not scanner or scanner.offset > table.start:
            scanner = self._rewind("Reading the backup")
        scanner.seek(table.start)
        while scanner.offset < table.end and (found := scanner.statement()):
            if not found["table"] or found["create"] or unquoted(found["table"]) != table.name:
                if not found["remark"]:
                    _skip_rows(scanner, found)
                continue
            try:
                layout = _layout(found["columns"], tuple(types), tuple(wanted))
                read = _copied_rows if found["copy"] else _inserted_rows
                decode = copy_value if found["copy"] else literal
                for cells in read(scanner, layout, filters):
                    yield [
                        None if (value := decode(cell)) is None else convert(value)
                        for cell, convert in zip(cells, converters, strict=True)
                    ]
            except (ValueError, IndexError):
                raise malformed(self.name, table.name) from None

    def _codec(self, table: DumpedTable) -> str | None:
        """None if the dump does not say."""
        name = (self._encoding or table.encoding).lower()
        if name in UNDECLARED:
            return None
        if name == "latin1" and self._dialect is MYSQL:
            return "cp1252"
        try:
            codec = codecs.lookup(ENCODING_NAMES.get(name, re.sub(r"^win(?=\d)", "cp", name))).name
        except LookupError:
            codec = ""
        if not ASCII_SAFE.fullmatch(codec):
            raise InputError(
                f"{self.name} cannot be read in the encoding {name[:40]}. Dump it again with "
                "`pg_dump --encoding=UTF8` or `mysqldump --default-character-set=utf8mb4`."
            )
        return codec


def _skip_rows(scanner: Scanner, statement: re.Match[bytes]) -> None:
    if statement["copy"]:
        scanner.skip_to(END_OF_COPY)
    else:
        scanner.skip_statement()


class _Layout(NamedTuple):
    width: int  # of a statement's rows
    indices: tuple[int, ...]  # of the wanted cells


@lru_cache(16)
def _layout(listed: bytes | None, defined: tuple[str, ...], wanted: tuple[str, ...]) -> _Layout:
    names = tuple(map(unquoted, re.findall(IDENTIFIER, listed))) if listed else defined
    return _Layout(len(names), tuple(map(names.index, wanted)))


def _copied_rows(scanner: Scanner, layout: _Layout, filters: Filters) -> Iterator[list[bytes]]:
    filters = [(layout.indices[place], values) for place, values in filters]
    for block in scanner.lines_until(END_OF_COPY):
        lines = block.replace(b"\r", b"").split(b"\n")[1:]  # a text's own \r is escaped
        for index, values in filters:
            lines = [line for line in lines if line.split(b"\t", index + 1)[index] in values]
        for line in lines:
            if len(cells := line.split(b"\t")) != layout.width:
                raise ValueError("another number of cells")
            yield [cells[index] for index in layout.indices]


def _inserted_rows(scanner: Scanner, layout: _Layout, filters: Filters) -> Iterator[list[bytes]]:
    pattern, groups = _row_pattern(scanner.dialect, layout)
    for row in scanner.matches(pattern):
        for place, values in filters:
            if row[groups[place]].strip(b"' \t\r\n") not in values:
                break
        else:
            yield [scanner.data[row.start(group) : row.end(group)] for group in groups]


@lru_cache(16)
def _row_pattern(dialect: Dialect, layout: _Layout) -> tuple[re.Pattern[bytes], list[int]]:
    """A pattern for one row, and the group of each wanted cell in it."""
    call = rb"\([^'()]*+(?:%s[^'()]*+)*\)" % dialect.string
    value = rb"[^'(),]*+(?:(?:%s|%s)[^'(),]*+)*" % (dialect.string, call)
    cells = (b"(%s)" % value if index in layout.indices else value for index in range(layout.width))
    pattern = re.compile(rb"\s*+\(%s\)\s*+(?P<comma>,?)" % b",".join(cells), re.DOTALL)
    return pattern, [sorted(layout.indices).index(index) + 1 for index in layout.indices]
