"""The tables in the SQL text that pg_dump and mysqldump write. No statement is ever executed.

A SQL library reads the definitions of the few tables that are needed. The rest is gigabytes of rows
that are mostly skipped, which only regular expressions over large blocks do fast enough.
"""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, BinaryIO, Literal, NamedTuple

from dedup.errors import InputError
from dedup.io.batches import progress
from dedup.sources.rows import as_text

ColumnType = Literal["INTEGER", "NUMERIC", "BOOLEAN", "BLOB", "TEXT"]
Namespace = tuple[str, str]  # a database and a schema
Filters = Sequence[tuple[int, Set[bytes]]]  # a wanted cell, and the values of the rows to keep

BLOCK = 2**20
LOOKAHEAD = 2**16  # bytes, in which a statement must have named its table and columns
ROW_LIMIT = 128 * 2**20  # bytes; other tables hold attachments, so this is more than a post's
DEFAULT_SCHEMA = "public"

IDENTIFIER = rb'(?:`[^`]++`|"[^"]++"|[\w$\x80-\xff]++)'
TABLE = rb"(?:(?P<schema>%s)\.)?(?P<table>%s)" % (IDENTIFIER, IDENTIFIER)
TOOL_MESSAGE = rb"(?:mysqldump|mariadb-dump|pg_dump|Warning):"  # `2>&1` puts these in a dump
STATEMENT = re.compile(
    rb"""\s*+(?:
        (?: (?P<create>CREATE\s+(?:OR\s+REPLACE\s+|UNLOGGED\s+)?TABLE(?:\s+IF\s+NOT\s+EXISTS)?)
          | (?:INSERT|REPLACE)(?:\s+(?:DELAYED|IGNORE))*\s+INTO
          | COPY
        ) \s+ %s \s*+
        (?(create) (?=\() | (?:\((?P<columns>(?:%s|[\s,])*)\)\s*+)?
            (?: (?:OVERRIDING\s+SYSTEM\s+VALUE\s+)?VALUES | (?P<copy>FROM\s+stdin;\r?\n) )
        )
      | (?P<remark>
            (?:--|\#|\\|%s)[^\n]*+ | /\*.*?\*/ | DELIMITER\s++\S++
          | (?:SET|USE)\s[^;'\n]*+(?:'[^'\n]*+'[^;'\n]*+)?;
        )
    )?"""
    % (TABLE, IDENTIFIER, TOOL_MESSAGE),
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
SETTING = re.compile(
    r"(?:/\*!\d+ )?SET (NAMES|client_encoding|search_path|standard_conforming_strings)"
    r"[ =]+['\"]?([\w-]+)"
)
DATABASE = re.compile(r"(?:USE|\\connect) (.*?);?\s*")
# A dump that has the first of a pair ends with the second.
BRACKETS = (
    ("-- PostgreSQL database dump", "-- PostgreSQL database dump complete"),
    ("-- PostgreSQL database cluster dump", "-- PostgreSQL database cluster dump complete"),
    ("-- MySQL dump", "-- Dump completed"),
    ("-- MariaDB dump", "-- Dump completed"),
    ("SET @OLD_CHARACTER_SET_CLIENT=", "SET CHARACTER_SET_CLIENT=@OLD_"),
)
END_OF_COPY = re.compile(rb"\n\\\.\r?\n")
END_OF_ROUTINES = re.compile(rb"\nDELIMITER ;\r?\n")
END_OF_FUNCTION = re.compile(rb"\nEND;\r?\n")
ATOMIC_FUNCTION = re.compile(
    rb"CREATE (?:FUNCTION|PROCEDURE) .*\n(?: {4}(?!AS |RETURN ).*\n)*? {4}BEGIN ATOMIC\b"
)

TYPES: dict[ColumnType, str] = {
    "INTEGER": r"(?:tiny|small|medium|big)?(?:int|integer|serial)\d?",
    "NUMERIC": r"decimal|numeric|float|real|double.*",
    "BOOLEAN": r"bool|boolean|bit",
    "BLOB": r".*blob|.*binary|bytea",
}
ENCODING_NAMES = {"koi8r": "koi8-r", "koi8u": "koi8-u", "utf8mb3": "utf8", "utf8mb4": "utf8"}
UNDECLARED = ("sql_ascii", "binary")
ASCII_SAFE = re.compile(r"utf-8|ascii|iso8859-\d+|cp125\d|cp8[56]\d|koi8-.|euc_..")
ESCAPES = {b"b": b"\b", b"n": b"\n", b"r": b"\r", b"t": b"\t"}
MYSQL_ESCAPES = ESCAPES | {b"0": b"\0", b"Z": b"\x1a", b"%": b"\\%", b"_": b"\\_"}
POSTGRESQL_ESCAPES = ESCAPES | {b"f": b"\f", b"v": b"\v"}
COPY_ESCAPE = re.compile(rb"\\([0-7]{1,3}|.)")
E_STRING_ESCAPE = re.compile(rb"\\([0-7]{1,3}|.)|''", re.DOTALL)
MYSQL_ESCAPE = re.compile(rb"\\(.)|''", re.DOTALL)
LITERAL = re.compile(
    rb"(?P<prefix>_\w++\s*+|[EXBN]?)'(?P<text>.*)'(?:::[\w .]+)?"
    rb"|(?:_binary\s+)?0x(?P<hex>(?:[0-9A-F]{2})*)|(?P<null>NULL|DEFAULT)|[-+.\dE]+|TRUE|FALSE",
    re.IGNORECASE | re.DOTALL,
)


class Dialect(NamedTuple):
    name: str  # sqlglot's
    string: bytes  # patterns, for text whose escaped quotes are masked
    other_token: bytes
    constraint: str


MYSQL = Dialect(
    "mysql",
    rb"'[^']*+'",
    rb"`[^`]*+`|\$",
    r"(?:CONSTRAINT|PRIMARY|UNIQUE|FOREIGN|CHECK|KEY|INDEX|FULLTEXT|SPATIAL|PERIOD FOR|VECTOR KEY)",
)
POSTGRESQL = Dialect(
    "postgres",
    rb"(?:(?<!E)'[^']*+'|(?<=E)'(?:[^'\\]++|\\.|'')*'(?!'))",
    rb"`|(?<!\w)\$(?P<tag>\w*+)\$.*?\$(?P=tag)\$|(?<=\w)\$|\$(?!\w*+\$)",
    r"(?:CONSTRAINT|PRIMARY|UNIQUE|FOREIGN|CHECK)",
)


@dataclass
class DumpedTable:
    name: str
    definition: bytes | None = None  # from the bracket after its name
    start: int = 0  # the offsets between which its rows lie
    end: int = 0
    encoding: str = "utf8"
    has_escapes: bool = False  # whether a backslash escapes in an ordinary string


class _Scanner:
    """A window on the text that only moves forward."""

    def __init__(self, stream: BinaryIO, name: str, advance: Callable[[int], object]) -> None:
        self._stream, self._name, self._advance = stream, name, advance
        self.data = self._masked = b""
        self.at = self._start = 0
        self._has_ended = False
        self._fill()
        self.at = len(codecs.BOM_UTF8) * self.data.startswith(codecs.BOM_UTF8)
        head = self.data[:LOOKAHEAD]
        is_postgresql = re.search(rb"(?m)^(?:-- PostgreSQL|SET client_encoding)", head)
        self.dialect = MYSQL if not is_postgresql and re.search(rb"`|/\*M?!", head) else POSTGRESQL
        self._tokens = re.compile(
            rb"""(?:[^;'"`$/-]++|%s|"[^"]*+"|--[^\n]*+\n|/\*.*?\*/|-(?!-)|/(?!\*)|%s){0,10000}"""
            % (self.dialect.string, self.dialect.other_token),
            re.DOTALL,
        )

    @property
    def offset(self) -> int:
        return self._start + self.at

    @property
    def masked(self) -> bytes:
        """The window without MySQL's escaped quotes, so that a string ends at the next quote."""
        if self.dialect is POSTGRESQL:
            return self.data
        if not self._masked:
            self._masked = self.data.replace(b"\\\\", b"__").replace(b"\\'", b"__")
        return self._masked

    def _fill(self) -> bool:
        """Read on to the end of a line. False at the end of the text."""
        rest = self.data[self.at :]
        if len(rest) > ROW_LIMIT:
            raise InputError(
                f"{self._name} has a row that is broken, or longer than the limit of "
                f"{ROW_LIMIT // 2**20} MB, at byte {self.offset:,}. Dump it without that table."
            )
        size = min(max(BLOCK, len(rest)), ROW_LIMIT // 4)
        block = b"" if self._has_ended else self._stream.read(size) + self._stream.readline(BLOCK)
        if not block:
            self._has_ended = True
            return False
        self._advance(len(block))
        self._start, self.at, self.data, self._masked = self.offset, 0, rest + block, b""
        return True

    def _need_more(self) -> None:
        if not self._fill():
            raise cut_short(self._name)

    def seek(self, offset: int) -> None:
        while offset > self._start + len(self.data):
            self.at = len(self.data)
            self._need_more()
        self.data = self.data[offset - self._start :]
        self._start, self.at, self._masked = offset, 0, b""

    def statement(self) -> re.Match[bytes] | None:
        """Move past the words that say what the next statement is. None at the end."""
        while len(self.data) - self.at < LOOKAHEAD and self._fill():
            pass
        found = STATEMENT.match(self.data, self.at)
        assert found
        self.at = found.end()
        return found if found.lastgroup or self.at < len(self.data) else None

    def skip_statement(self) -> None:
        if ATOMIC_FUNCTION.match(self.data, self.at):  # its body has statements that are not quoted
            return self.skip_to(END_OF_FUNCTION)
        while True:
            found = self._tokens.match(self.masked, self.at)
            assert found
            self.at = found.end()
            if self.data.startswith(b";", self.at):
                self.at += 1
                return None
            if not found[0]:
                self._need_more()

    def rest_of_statement(self) -> bytes:
        data, at, offset = self.data, self.at, self.offset
        self.skip_statement()
        return data[at : at + self.offset - offset]

    def skip_to(self, end: re.Pattern[bytes]) -> None:
        for _ in self.lines_until(end):
            pass

    def lines_until(self, end: re.Pattern[bytes]) -> Iterator[bytes]:
        """Blocks of lines, each line after its line feed."""
        self.at -= 1
        while not (found := end.search(self.data, self.at)):
            last = max(self.at, self.data.rfind(b"\n"))
            yield self.data[self.at : last]
            self.at = last
            self._need_more()
        yield self.data[self.at : found.start()]
        self.at = found.end()

    def matches(self, row: re.Pattern[bytes]) -> Iterator[re.Match[bytes]]:
        """Each of an INSERT's rows. A match is of the masked window, and holds until the next."""
        has_next, masked = True, self.masked
        while has_next:
            found = row.match(masked, self.at)
            if (not found or found.end() == len(masked)) and self._fill():
                masked = self.masked
            elif not found:
                raise ValueError("no row")
            else:
                self.at, has_next = found.end(), bool(found["comma"])
                yield found
        self.skip_statement()


def cut_short(name: str) -> InputError:
    return InputError(
        f"{name} is cut short: it ends before the dump does. Copy it again, or make a new one with "
        "`pg_dump DATABASE > forum.sql` or `mysqldump DATABASE > forum.sql` on a disk with room."
    )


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
        self._scanner: _Scanner | None = None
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

    def _rewind(self, label: str) -> _Scanner:
        self.close()
        stream = self._resources.enter_context(self._open_text())
        bar = self._resources.enter_context(progress(label, total=self._size, unit="B"))
        bar.unit_scale = True
        self._scanner = _Scanner(stream, self.name, bar.update)
        return self._scanner

    def _find_tables(self, scanner: _Scanner) -> None:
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
                name, schema = _name(found["table"]), _name(found["schema"] or b"")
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
        converters = [_converter(types[name], codec, self._dialect) for name in wanted]
        filters = [(wanted.index(name), values) for name, values in only.items()]
        literal = partial(_literal_value, has_escapes=table.has_escapes)
        scanner = self._scanner
        if not scanner or scanner.offset > table.start:
            scanner = self._rewind("Reading the backup")
        scanner.seek(table.start)
        while scanner.offset < table.end and (found := scanner.statement()):
            if not found["table"] or found["create"] or _name(found["table"]) != table.name:
                if not found["remark"]:
                    _skip_rows(scanner, found)
                continue
            try:
                layout = _layout(found["columns"], tuple(types), tuple(wanted))
                read = _copied_rows if found["copy"] else _inserted_rows
                decode = _copy_value if found["copy"] else literal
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


def _name(identifier: bytes) -> str:
    return identifier.strip(b'`"').decode(errors="replace")


def _skip_rows(scanner: _Scanner, statement: re.Match[bytes]) -> None:
    if statement["copy"]:
        scanner.skip_to(END_OF_COPY)
    else:
        scanner.skip_statement()


class _Layout(NamedTuple):
    width: int  # of a statement's rows
    indices: tuple[int, ...]  # of the wanted cells


@lru_cache(16)
def _layout(listed: bytes | None, defined: tuple[str, ...], wanted: tuple[str, ...]) -> _Layout:
    names = tuple(map(_name, re.findall(IDENTIFIER, listed))) if listed else defined
    return _Layout(len(names), tuple(map(names.index, wanted)))


def _copied_rows(scanner: _Scanner, layout: _Layout, filters: Filters) -> Iterator[list[bytes]]:
    filters = [(layout.indices[place], values) for place, values in filters]
    for block in scanner.lines_until(END_OF_COPY):
        lines = block.replace(b"\r", b"").split(b"\n")[1:]  # a text's own \r is escaped
        for index, values in filters:
            lines = [line for line in lines if line.split(b"\t", index + 1)[index] in values]
        for line in lines:
            if len(cells := line.split(b"\t")) != layout.width:
                raise ValueError("another number of cells")
            yield [cells[index] for index in layout.indices]


def _inserted_rows(scanner: _Scanner, layout: _Layout, filters: Filters) -> Iterator[list[bytes]]:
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


def _copy_value(cell: bytes) -> bytes | None:
    if b"\\" not in cell:
        return cell
    return None if cell == b"\\N" else COPY_ESCAPE.sub(_postgresql_escape, cell)


def _postgresql_escape(found: re.Match[bytes]) -> bytes:
    code = found[1] or b"'"
    return bytes([int(code, 8)]) if code.isdigit() else POSTGRESQL_ESCAPES.get(code, code)


def _mysql_escape(found: re.Match[bytes]) -> bytes:
    code = found[1] or b"'"
    return MYSQL_ESCAPES.get(code, code)


def _literal_value(cell: bytes, has_escapes: bool) -> bytes | None:
    if cell.isdigit():
        return cell
    found = LITERAL.fullmatch(cell.strip())
    if not found:
        raise ValueError("an expression")
    text, prefix = found["text"], (found["prefix"] or b"").upper()
    if found["hex"] is not None or prefix == b"X":
        return bytes.fromhex((text or found["hex"] or b"").decode())
    if text is None:
        return None if found["null"] else found[0]
    if prefix == b"E":
        return E_STRING_ESCAPE.sub(_postgresql_escape, text)
    if has_escapes:
        return MYSQL_ESCAPE.sub(_mysql_escape, text)
    return text.replace(b"''", b"'")


def _converter(kind: ColumnType, codec: str | None, dialect: Dialect) -> Callable[[bytes], object]:
    if kind == "BOOLEAN":
        return lambda value: value.lower() in (b"t", b"true", b"1", b"\x01")
    if kind == "BLOB":
        return bytes if dialect is MYSQL else lambda value: bytes.fromhex(value[2:].decode())
    return (lambda value: value.decode(codec, "replace")) if codec else as_text
