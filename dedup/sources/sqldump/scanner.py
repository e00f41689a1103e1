"""Move through a dump's text, a statement or a row at a time."""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

from dedup.errors import InputError
from dedup.sources.sqldump.grammar import (
    ATOMIC_FUNCTION,
    END_OF_FUNCTION,
    MYSQL,
    POSTGRESQL,
    STATEMENT,
)

BLOCK = 2**20
LOOKAHEAD = 2**16  # bytes, in which a statement must have named its table and columns
ROW_LIMIT = 128 * 2**20  # bytes; other tables hold attachments, so this is more than a post's


class Scanner:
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
