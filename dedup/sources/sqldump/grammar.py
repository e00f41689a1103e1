"""What the statements in a dump look like."""

import re
from typing import Literal, NamedTuple

ColumnType = Literal["INTEGER", "NUMERIC", "BOOLEAN", "BLOB", "TEXT"]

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


def unquoted(identifier: bytes) -> str:
    return identifier.strip(b'`"').decode(errors="replace")
