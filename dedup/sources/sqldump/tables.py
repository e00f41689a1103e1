"""Go through a dump once, to find its tables and where their rows are."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO

from dedup.errors import InputError
from dedup.sources.sqldump import grammar
from dedup.sources.sqldump.grammar import DEFAULT_SCHEMA, Column, unquoted
from dedup.sources.sqldump.scanner import Scanner, cut_short, scanning

Namespace = tuple[str, str]  # a database and a schema

SETTING = re.compile(
    r"(?:/\*!\d+ )?SET (NAMES|client_encoding|search_path|standard_conforming_strings)"
    r"[ =]+['\"]?([\w-]+)"
)
DATABASE = re.compile(r"(?:USE|\\connect) (.*?);?\s*")
RESTORED_CHARACTER_SET = "SET CHARACTER_SET_CLIENT=@OLD_"
# A whole dump that has one of these remarks has its partner near its end.
CLOSING_REMARKS = {
    "-- PostgreSQL database dump": "-- PostgreSQL database dump complete",
    "-- PostgreSQL database cluster dump": "-- PostgreSQL database cluster dump complete",
    "-- MySQL dump": "-- Dump completed",
    "-- MariaDB dump": "-- Dump completed",
    "SET @OLD_CHARACTER_SET_CLIENT=": RESTORED_CHARACTER_SET,
}
OLD_PHPMYADMIN = re.compile(r"-- version (?:2\.|3\.[0-3]\b)")  # it writes no closing remark


@dataclass
class DumpedTable:
    name: str
    definition: bytes | None = None  # from the bracket after its name
    start: int = 0  # the offsets between which its rows lie
    end: int = 0
    encoding: str | None = None  # if the dump declares one
    has_escapes: bool = False  # whether a backslash escapes in an ordinary string


class _Session:
    """What the dump's remarks have said so far."""

    def __init__(self) -> None:
        self.database = ""
        self.settings = {"search_path": DEFAULT_SCHEMA}
        self.is_by_pg_dump = False
        self._awaited: set[str] = set()
        self._excused: set[str] = set()

    @property
    def is_complete(self) -> bool:
        return self._awaited <= self._excused

    def note(self, remark: str) -> None:
        self._awaited |= {last for first, last in CLOSING_REMARKS.items() if first in remark}
        self._awaited -= {last for last in self._awaited if last in remark}
        if setting := SETTING.match(remark):
            self.settings[setting[1].replace("NAMES", "client_encoding")] = setting[2]
        elif database := DATABASE.fullmatch(remark):
            self.database = database[1].strip('`"')
        elif OLD_PHPMYADMIN.match(remark):
            self._excused.add(RESTORED_CHARACTER_SET)
        elif remark.startswith("-- Dumped by pg_dump"):
            self.is_by_pg_dump = True


class SqlDump:
    """The tables in one SQL text. `reopen` gives that text again, when their rows are needed."""

    def __init__(
        self, name: str, text: BinaryIO, reopen: Callable[[], AbstractContextManager[BinaryIO]]
    ) -> None:
        self.name, self.reopen = name, reopen
        self.tables: dict[Namespace, dict[str, DumpedTable]] = {}
        self.fault: InputError | None = None  # which only matters if the forum is in this dump
        self._enums: set[str] = set()
        with scanning(text, name, "Scanning the backup", None) as scanner:
            self.dialect = scanner.dialect
            try:
                self._find_tables(scanner)
            except InputError as error:
                self.fault = error
            self.size = scanner.offset

    @property
    def has_rows(self) -> bool:
        return any(table.end for tables in self.tables.values() for table in tables.values())

    def columns(self, table: DumpedTable) -> dict[str, Column]:
        if table.definition is None:
            raise InputError(
                f"{self.name} has rows of {table.name}, but not its CREATE TABLE. "
                "Make the dump again without --data-only or --no-create-info."
            )
        try:
            return grammar.parse_columns(table.definition, self.dialect, self._enums)
        except ValueError:
            raise InputError(
                f"Cannot parse the CREATE TABLE of {table.name} in {self.name}. "
                "Dump the database with pg_dump or mysqldump."
            ) from None

    def _find_tables(self, scanner: Scanner) -> None:
        session, uses_copy = _Session(), False
        while found := scanner.next_statement():
            if found["remark"]:
                remark = found["remark"][:200].decode(errors="replace")
                session.note(remark)
                if remark.startswith("DELIMITER") and remark != "DELIMITER ;":
                    scanner.skip_to(grammar.END_OF_ROUTINES)
            elif found["table"]:
                self._note_table(scanner, found, session)
                uses_copy = uses_copy or bool(found["copy"])
            else:
                if enum := grammar.ENUM_TYPE.match(scanner.data, scanner.at):
                    self._enums.add(unquoted(enum["table"]).lower())
                scanner.skip_rest(found)
        if not session.is_complete:
            raise cut_short(self.name)
        if session.is_by_pg_dump and uses_copy:
            # Even an empty table has a COPY. One without was excluded, and may not be empty.
            for namespace, tables in self.tables.items():
                self.tables[namespace] = {name: t for name, t in tables.items() if t.end}

    def _note_table(self, scanner: Scanner, found: re.Match[bytes], session: _Session) -> None:
        name, schema = unquoted(found["table"]), unquoted(found["schema"] or b"")
        namespace = session.database, schema or session.settings["search_path"]
        tables = self.tables.setdefault(namespace, {})
        if found["create"]:
            tables[name] = DumpedTable(name, scanner.read_rest())
            return
        table = tables.get(name) or tables.setdefault(name, DumpedTable(name))
        if not table.end:
            table.start = scanner.offset - len(found[0])
            table.encoding = session.settings.get("client_encoding")
            is_standard = session.settings.get("standard_conforming_strings") != "off"
            table.has_escapes = self.dialect.has_escapes or not is_standard
        scanner.skip_rest(found)
        table.end = scanner.offset
