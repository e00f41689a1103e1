"""What the statements, rows and table definitions in a dump look like."""

import re
from collections.abc import Sequence, Set
from functools import lru_cache
from typing import Any, Literal, NamedTuple

DEFAULT_SCHEMA = "public"

IDENTIFIER = rb'(?:`[^`]++`|"[^"]++"|[\w$\x80-\xff]++)'
TABLE = rb"(?:(?P<schema>%s)\.)?(?P<table>%s)" % (IDENTIFIER, IDENTIFIER)
TOOL_MESSAGE = rb"(?:mysqldump|mariadb-dump|pg_dump|Warning):"  # `2>&1` puts these in a dump

_CREATE = rb"(?P<create>CREATE\s+(?:OR\s+REPLACE\s+|UNLOGGED\s+)?TABLE(?:\s+IF\s+NOT\s+EXISTS)?)"
_INSERT = rb"(?:INSERT|REPLACE)(?:\s+(?:DELAYED|IGNORE))*\s+INTO"
_COLUMN_LIST = rb"(?:\((?P<columns>(?:%s|[\s,])*)\)\s*+)?" % IDENTIFIER
_BEFORE_ROWS = rb"(?:(?:OVERRIDING\s+SYSTEM\s+VALUE\s+)?VALUES|(?P<copy>FROM\s+stdin;\r?\n))"
_COMMENT = rb"(?:--|\#|\\|%s)[^\n]*+|/\*.*?\*/" % TOOL_MESSAGE
_SESSION_SETTING = rb"DELIMITER\s++\S++|(?:SET|USE)\s[^;'\n]*+(?:'[^'\n]*+'[^;'\n]*+)?;"
# The start of a statement, up to a table's definition or its rows, or else a whole comment or
# setting, which is a `remark`. Of any other statement, it matches only the white space before it.
STATEMENT = re.compile(
    rb"\s*+(?:(?:%s|%s|COPY)\s+%s\s*+(?(create)(?=\()|%s%s)|(?P<remark>%s|%s))?"
    % (_CREATE, _INSERT, TABLE, _COLUMN_LIST, _BEFORE_ROWS, _COMMENT, _SESSION_SETTING),
    re.IGNORECASE | re.DOTALL,
)
ENUM_TYPE = re.compile(rb"CREATE TYPE %s AS ENUM" % TABLE)
ATOMIC_FUNCTION = re.compile(
    rb"CREATE (?:FUNCTION|PROCEDURE) .*\n(?: {4}(?!AS |RETURN ).*\n)*? {4}BEGIN ATOMIC\b"
)
END_OF_COPY = re.compile(rb"\n\\\.\r?\n")
END_OF_ROUTINES = re.compile(rb"\nDELIMITER ;\r?\n")
END_OF_FUNCTION = re.compile(rb"\nEND;\r?\n")


class Dialect(NamedTuple):
    """A server's way to write SQL. The patterns are for text whose escaped quotes are masked."""

    server: Literal["mysql", "postgres", "unknown"]
    has_escapes: bool  # whether a backslash escapes a quote
    string: bytes
    other_token: bytes  # that starts with ` or $, and may hold a semicolon
    constraint: str  # the words that start a part of a definition which is no column

    @property
    def parser(self) -> str:
        """Its name in sqlglot."""
        return "mysql" if self.server == "mysql" else "postgres"


_CONSTRAINT = "CONSTRAINT|PRIMARY|UNIQUE|FOREIGN|CHECK"
MYSQL = Dialect(
    "mysql",
    has_escapes=True,
    string=rb"""(?:'[^']*+'|"[^"]*+")""",
    other_token=rb"`[^`]*+`|\$",
    constraint=f"{_CONSTRAINT}|KEY|INDEX|FULLTEXT|SPATIAL|PERIOD FOR|VECTOR KEY",
)
POSTGRESQL = Dialect(
    "postgres",
    has_escapes=False,
    string=rb"""(?:(?<!E)'[^']*+'|(?<=E)'(?:[^'\\]++|\\.|'')*'(?!')|"[^"]*+")""",
    other_token=rb"`|(?<!\w)\$(?P<tag>\w*+)\$.*?\$(?P=tag)\$|(?<=\w)\$|\$(?!\w*+\$)",
    constraint=_CONSTRAINT,
)
# A backtick in a list of columns is no sign, since MyBB writes those for every database.
MYSQL_SIGN = re.compile(
    rb"/\*M?!|\)\s*ENGINE\s*=|(?:TABLE|EXISTS)\s+(?:\w+\s*\(\s*)?`|INTO\s+`", re.IGNORECASE
)
POSTGRESQL_SIGN = re.compile(rb"^(?:-- PostgreSQL|SET client_encoding)", re.MULTILINE)
NO_ESCAPES = re.compile(rb"^SET (?i:sql_mode) *= *'[\w,]*NO_BACKSLASH_ESCAPES", re.MULTILINE)


def dialect_of(head: bytes) -> Dialect:
    """Tell the dialect from the start of a dump."""
    if POSTGRESQL_SIGN.search(head):
        return POSTGRESQL
    if MYSQL_SIGN.search(head):
        return MYSQL._replace(has_escapes=not NO_ESCAPES.search(head))
    return POSTGRESQL._replace(server="unknown")  # standard SQL, as SQLite writes it


def unquoted(identifier: bytes) -> str:
    return identifier.strip(b'`"').decode(errors="replace")


@lru_cache(4)
def tokens_pattern(dialect: Dialect) -> re.Pattern[bytes]:
    """Matches whole tokens, and stops at a semicolon or at a token that the text cuts off."""
    comment_or_sign = rb"--[^\n]*+\n|/\*.*?\*/|-(?!-)|/(?!\*)"
    tokens = (rb"""[^;'"`$/-]++""", dialect.string, comment_or_sign, dialect.other_token)
    return re.compile(rb"(?:%s){0,10000}" % b"|".join(tokens), re.DOTALL)


def row_pattern(dialect: Dialect, width: int, captured: Sequence[int]) -> re.Pattern[bytes]:
    """Matches one row of an INSERT, with a group for each captured cell, in the row's order."""
    bare = rb"""[^'"()]*+"""
    inner_call = rb"\(%s\)" % bare
    call = rb"\(%s(?:(?:%s|%s)%s)*\)" % (bare, dialect.string, inner_call, bare)
    cell = rb"""[^'"(),]*+(?:(?:%s|%s)[^'"(),]*+)*""" % (dialect.string, call)
    cells = (b"(%s)" % cell if index in captured else cell for index in range(width))
    return re.compile(rb"\s*+\(%s\)\s*+(?P<comma>,?)" % b",".join(cells), re.DOTALL)


Affinity = Literal["INTEGER", "NUMERIC", "BOOLEAN", "BLOB", "TEXT"]  # the kinds of SQLite's columns
AFFINITIES: dict[Affinity, str] = {
    "INTEGER": r"(?:tiny|small|medium|big)?(?:int|integer|serial)\d?",
    "NUMERIC": r"decimal|numeric|float|real|double",
    "BOOLEAN": r"bool|boolean|bit",
    "BLOB": r"\w*blob|\w*binary|bytea",
}
COLLATION = re.compile(r"\bcollate (?:= )?(\S+)")
CHARACTER_SET = re.compile(r"\b(?:charset|character set) (?:= )?(\S+)")


class Column(NamedTuple):
    type: str  # the words after its name, in lower case, such as "varchar ( 20 ) not null"
    collation: str  # or else its character set, or empty if the dump names neither

    @property
    def affinity(self) -> Affinity:
        name = self.type.partition(" ")[0]
        return next((key for key in AFFINITIES if re.fullmatch(AFFINITIES[key], name)), "TEXT")


def parse_columns(definition: bytes, dialect: Dialect, enums: Set[str]) -> dict[str, Column]:
    """Read the columns in what follows a table's name in CREATE TABLE, or raise ValueError.

    This goes by sqlglot's tokens. Its parser gives up on a whole table for one clause it lacks.
    """
    from sqlglot import TokenType, tokenize
    from sqlglot.errors import SqlglotError

    def words(tokens: list[Any]) -> str:
        return " ".join(t.text.lower() for t in tokens if t.token_type != TokenType.STRING)

    try:
        tokens = iter(tokenize(definition.decode(errors="replace"), dialect.parser)[1:])
    except SqlglotError as error:
        raise ValueError from error
    parts: list[list[Any]] = [[]]
    depth = 0
    for token in tokens:
        depth += {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}.get(token.token_type, 0)
        if depth < 0:
            break
        if not depth and token.token_type == TokenType.COMMA:
            parts.append([])
        else:
            parts[-1].append(token)
    table_options, columns = words(list(tokens)), {}
    for name, *rest in (part for part in parts if len(part) > 1):
        is_quoted = name.token_type in (TokenType.IDENTIFIER, TokenType.STRING)
        if is_quoted or not re.match(f"(?i:{dialect.constraint}) ", words([name, *rest]) + " "):
            declared = re.sub(r"^\S+ \. ", "", words(rest))  # without the type's schema
            is_enum = declared.partition(" ")[0] in enums and "[" not in declared
            collation = _collation(declared) or _collation(table_options)
            columns[name.text] = Column("enum" if is_enum else declared, collation)
    return columns


def _collation(words: str) -> str:
    found = COLLATION.search(words) or CHARACTER_SET.search(words)
    return found[1] if found else ""
