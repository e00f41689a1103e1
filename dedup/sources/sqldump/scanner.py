"""Move through a dump's text, a statement or a row at a time."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from dedup.errors import InputError
from dedup.io.batches import progress
from dedup.sources.sqldump import grammar

BLOCK = 2**20
LOOKAHEAD = 2**16  # bytes, in which a statement must have named its table and columns
ROW_LIMIT = 128 * 2**20  # bytes; other tables hold attachments, so this is more than a post's


def cut_short(name: str) -> InputError:
    return InputError(
        f"{name} is cut short: it ends before the dump does. Copy it again, or make a new one with "
        "`pg_dump DATABASE > forum.sql` or `mysqldump DATABASE > forum.sql` on a disk with room."
    )


@contextmanager
def scanning(stream: BinaryIO, name: str, label: str, size: int | None) -> Iterator["Scanner"]:
    """A scanner at the start of the text, with a progress bar."""
    with progress(label, total=size, unit="B") as bar:
        bar.unit_scale = True
        yield Scanner(stream, name, bar)


class Scanner:
    """A window on the text that only moves forward. `data` is the window, and `at` our place."""

    def __init__(self, stream: BinaryIO, name: str, bar: Any) -> None:
        self._stream, self._name, self._bar = stream, name, bar
        self.data = self._masked = b""
        self.at = self._start = 0
        self._has_ended = False
        self._read_more()
        self.at = len(codecs.BOM_UTF8) * self.data.startswith(codecs.BOM_UTF8)
        self.dialect = grammar.dialect_of(self.data[:LOOKAHEAD])
        self._tokens = grammar.tokens_pattern(self.dialect)

    @property
    def offset(self) -> int:
        """Our place in the whole text."""
        return self._start + self.at

    def seek(self, offset: int) -> None:
        """Move forward to the start of a statement."""
        while offset > self._start + len(self.data):
            self.at = len(self.data)
            self._need_more()
        self._move_window(offset, self.data[offset - self._start :])

    def next_statement(self) -> re.Match[bytes] | None:
        """Move past the words that say what the next statement is. Returns None at the end."""
        while len(self.data) - self.at < LOOKAHEAD and self._read_more():
            pass
        found = grammar.STATEMENT.match(self.data, self.at)
        assert found
        self.at = found.end()
        return found if found.lastgroup or self.at < len(self.data) else None

    def skip_rest(self, statement: re.Match[bytes]) -> None:
        """Move to the end of the statement that `next_statement` has returned."""
        if statement["copy"]:
            self.skip_to(grammar.END_OF_COPY)
        elif grammar.ATOMIC_FUNCTION.match(self.data, self.at):  # its body has semicolons
            self.skip_to(grammar.END_OF_FUNCTION)
        elif not statement["remark"]:
            self._skip_to_semicolon()

    def read_rest(self) -> bytes:
        """Read to the end of a statement that is shorter than the lookahead."""
        data, at, offset = self.data, self.at, self.offset
        self._skip_to_semicolon()
        return data[at : at + self.offset - offset]

    def skip_to(self, end: re.Pattern[bytes]) -> None:
        for _ in self.lines_until(end):
            pass

    def lines_until(self, end: re.Pattern[bytes]) -> Iterator[bytes]:
        """Yield blocks of whole lines, in which each line comes after its line feed."""
        self.at -= 1
        while not (found := end.search(self.data, self.at)):
            last = max(self.at, self.data.rfind(b"\n"))
            yield self.data[self.at : last]
            self.at = last
            self._need_more()
        yield self.data[self.at : found.start()]
        self.at = found.end()

    def inserted_rows(self, row: re.Pattern[bytes]) -> Iterator[re.Match[bytes]]:
        """Yield a match for each row of an INSERT, or raise ValueError.

        The match is of the masked window. Its spans hold for `data`, until the next row is taken.
        """
        has_next, masked = True, self._masked_data()
        while has_next:
            found = row.match(masked, self.at)
            if (not found or found.end() == len(masked)) and self._read_more():
                masked = self._masked_data()
            elif not found:
                raise ValueError("no row")
            else:
                self.at, has_next = found.end(), bool(found["comma"])
                yield found
        self._skip_to_semicolon()

    def _skip_to_semicolon(self) -> None:
        while True:
            found = self._tokens.match(self._masked_data(), self.at)
            assert found
            self.at = found.end()
            if self.data.startswith(b";", self.at):
                self.at += 1
                return
            if not found[0]:
                self._need_more()

    def _masked_data(self) -> bytes:
        """The window with its escaped quotes blanked, so that a string ends at the next quote."""
        if not self.dialect.has_escapes:
            return self.data
        if not self._masked:
            without_backslashes = self.data.replace(b"\\\\", b"__")
            self._masked = without_backslashes.replace(b"\\'", b"__").replace(b'\\"', b"__")
        return self._masked

    def _read_more(self) -> bool:
        """Drop what is behind us, and add a block of whole lines. Returns False at the end."""
        rest = self.data[self.at :]
        if len(rest) > ROW_LIMIT:
            raise InputError(
                f"{self._name} has a row that is broken, or longer than the limit of "
                f"{ROW_LIMIT // 2**20} MB, at byte {self.offset:,}. Dump it without that table."
            )
        size = min(max(BLOCK, len(rest)), ROW_LIMIT // 4)  # doubling keeps a long row linear
        block = b"" if self._has_ended else self._stream.read(size) + self._stream.readline(BLOCK)
        self._has_ended = not block
        if block:
            self._bar.update(len(block))
            self._move_window(self.offset, rest + block)
        return bool(block)

    def _need_more(self) -> None:
        if not self._read_more():
            raise cut_short(self._name)

    def _move_window(self, start: int, data: bytes) -> None:
        self._start, self.at, self.data, self._masked = start, 0, data, b""
