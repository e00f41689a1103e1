"""Tables as people really save them, and files that are written whole or not at all."""

import csv
import io
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from dedup.errors import DedupError, InputError
from dedup.io.streams import BLOCK, POST_LIMIT, TextFile, too_long

SEPARATORS = ",;\t|"
QUOTING_OPTIONAL = "\t|"  # databases write these without CSV's quoting, spreadsheets with it
HEADER_WITHIN = 50  # lines
NAME_LIMIT = 200  # characters of a column's name
NO_VALUE = r"|null|nil|none|undefined|na[nt]?|#?n/a|<na>|\\n|-"  # a pattern, in any case
ROUNDED = re.compile(r"\d(?:[.,]\d*)?E\+\d+", re.IGNORECASE)  # a long id, by a spreadsheet
# What database shells print around a table: the rule under its header, and the count of rows.
RULE = re.compile(r"[\s:+|]*--[-\s:+|]*")
FOOTER = re.compile(r"\(\d+ rows?(?: affected)?\)|```")
# How databases write a missing value. In a file that quotes all its text, as R's do, more may be.
NULLS = frozenset({"NULL", "\\N", "[NULL]"})
NULLS_AMONG_QUOTED = NULLS | {"null", "NA", "NaN", "nan", "None"}
QUOTED_WORD = re.compile(r'("[\w\[\]]{2,6})"')
BACKSLASHED = re.compile(r'\\(["\\\r\n])')

PARTIAL_NAME = re.compile(r"\.(.{1,40})\.[0-9a-f]{12}\.partial")
PARTIAL_LIFETIME = 600  # seconds after its last write, by when its writer is surely dead

# Spreadsheets write TRUE and FALSE in their user's language.
VERDICT_WORDS = {
    True: "yes y true t 1 duplicate wahr vrai verdadero vero verdadeiro waar".split(),  # noqa: SIM905
    False: "no n false f 0 falsch faux falso onwaar".split(),  # noqa: SIM905
    None: ["undo"],
}
MEANINGS = {word: meaning for meaning, words in VERDICT_WORDS.items() for word in words}


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Read a text file, which may be compressed and may hold a few bytes that are no text."""
    return TextFile(path, encoding, lenient=True).lines()


def as_id(cell: str) -> str:
    """Restore an id that a column with a blank has turned into a float, such as 12.0 for 12."""
    cell = cell.strip()
    return cell[:-2] if cell.endswith((".0", ",0")) and cell[:-2].isdigit() else cell


@lru_cache(1024)
def column_key(name: str) -> str:
    """Normalize a column's name, so that `Created At`, `createdAt` and `created_at` are equal."""
    return re.sub(r"[\W_]+", "", name).casefold()


Faults = list[tuple[int, str]] | None  # each with its line


class Quoting(Enum):
    DOUBLED = 'a quote inside quoted text is ""'
    BACKSLASH = 'it is \\", as Spark and MySQL write it'
    NONE = "a quote is a character like any other"


class Record(NamedTuple):
    line: int  # on which it starts
    columns: list[str]  # the keys of the nearest header above it
    cells: list[str]


class Table:
    """A delimited file. Its header is the first line whose column keys satisfy `is_header`."""

    def __init__(
        self,
        path: Path | TextFile,
        is_header: Callable[[set[str]], bool],
        expected: str,
        encoding: str | None = None,
    ) -> None:
        csv.field_size_limit(POST_LIMIT)
        self._file = path if isinstance(path, TextFile) else TextFile(path, encoding)
        self.path, self._is_header = self._file.path, is_header
        opening = [line[:100_000] for line in islice(self._file.lines(), HEADER_WITHIN)]
        for self._header_line, line in enumerate(opening, 1):
            for self.separator in SEPARATORS:
                self.names = next(
                    csv.reader([line], delimiter=self.separator, skipinitialspace=True)
                )
                self.columns = _keys(self.names)
                if is_header(set(self.columns)):
                    is_quoted = line.rstrip().endswith('"') and line.startswith('"')
                    self._nulls = NULLS_AMONG_QUOTED if is_quoted else NULLS
                    return
        first = f"It starts with {opening[0].strip()[:80]!r}." if opening else "It is empty."
        raise InputError(f"{self.path} has no header with {expected}. {first}")

    def rows(self, *wanted: str, faults: Faults = None) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row that is not blank, with the line on which it starts.

        A row that cannot be read is an error, unless there is a list of `faults` to put it in.
        """
        for line, columns, cells in self.records(*wanted, faults=faults):
            yield line, dict(zip(columns, cells, strict=False))

    def records(self, *unique: str, faults: Faults = None) -> Iterator[Record]:
        """Yield the rows that are not blank.

        An export made in pages may repeat or alter its header.
        """
        columns, known = self.columns, set(self.columns)
        self._check_unique(columns, unique)
        for line, _, cells in self._cells(self._quoting, faults):
            if _is_filler(cells):
                continue
            if column_key(cells[0][:NAME_LIMIT]) in known and self._is_header(set(_keys(cells))):
                columns = _keys(cells)
                self._check_unique(columns, unique)
            elif any(map(str.strip, cells[len(columns) :])):
                fault = (
                    "has more cells than the header. "
                    f"Put quotes around text that holds {self.separator!r}, or name the column."
                )
                if faults is None:
                    raise InputError(f"{self.path}, line {line} {fault}")
                faults.append((line, f"it {fault}"))
            else:
                yield Record(line, columns, cells)

    def _check_unique(self, columns: list[str], unique: tuple[str, ...]) -> None:
        for name in unique:
            if columns.count(name) > 1:
                raise InputError(f"{self.path} has two columns named {name}. Rename one.")

    @cached_property
    def _quoting(self) -> Quoting:
        has_backslashes = self._file.contains('\\"') and self._fits(Quoting.BACKSLASH)
        if has_backslashes and not self._fits(Quoting.DOUBLED):
            return Quoting.BACKSLASH
        if self.separator in QUOTING_OPTIONAL and not self._is_quoted():
            return Quoting.NONE
        return Quoting.DOUBLED

    def _fits(self, quoting: Quoting) -> bool:
        try:
            return not any(any(cells[len(self.columns) :]) for *_, cells in self._cells(quoting))
        except InputError:
            return False

    def _is_quoted(self) -> bool:
        """It is not if quotes break CSV's rules, or join lines or cells that fit as they are."""
        width, quotes_join = len(self.columns), False
        try:
            for first, last, cells in self._cells(Quoting.DOUBLED):
                quotes_join |= last > first or 0 < len(cells) < width
        except InputError:
            return False
        lines = (cells for _, _, cells in self._cells(Quoting.NONE) if not _is_filler(cells))
        return not (quotes_join and all(len(cells) == width and cells[0] for cells in lines))

    def _cells(
        self, quoting: Quoting, faults: Faults = None
    ) -> Iterator[tuple[int, int, list[str]]]:
        """Yield each row's first line, last line and cells. A database's NULL is an empty cell."""
        raw: list[str] = []  # the lines of the present row

        def lines() -> Iterator[str]:
            for text in islice(self._file.lines(), self._header_line, None):
                raw.append(BACKSLASHED.sub(_unescaped, text) if is_escaped else text)
                yield raw[-1]

        is_escaped = quoting is Quoting.BACKSLASH
        parse = partial(
            csv.reader,
            delimiter=self.separator,
            quoting=csv.QUOTE_NONE if quoting is Quoting.NONE else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        line, reader = self._header_line + 1, parse(lines())
        while True:
            try:
                for cells in reader:
                    if not self._nulls.isdisjoint(cells):
                        # The parser does not say which cells had quotes: mark them and parse again.
                        marked = next(parse(QUOTED_WORD.sub(r'\1 "', text) for text in raw))
                        pairs = zip(cells, marked, strict=True)
                        cells = ["" if bare in self._nulls else cell for cell, bare in pairs]
                    yield line, line + len(raw) - 1, cells
                    line += len(raw)
                    raw.clear()
                return
            except csv.Error as error:
                if "field limit" in str(error):
                    raise too_long(f"{self.path}, line {line}") from None
                fault = 'a quote is misplaced or never closed. Inside quoted text, write " as "".'
                if faults is None:
                    raise InputError(f"{self.path}, line {line}: {fault}") from None
                more = f" That affects the lines up to {line + len(raw) - 1}." * (len(raw) > 1)
                faults.append((line, fault + more))
                line += len(raw)
                raw.clear()


def _unescaped(escape: re.Match[str]) -> str:
    return '""' if escape[1] == '"' else escape[1]


def _is_filler(cells: list[str]) -> bool:
    """Tell whether a row is blank, or is a rule or a footer that a database shell printed."""
    if cells and cells[0][:1].isalnum():  # nearly every row
        return False
    text = "".join(cells).strip()
    return not text or bool(RULE.fullmatch(text) or FOOTER.fullmatch(text))


def _keys(names: list[str]) -> list[str]:
    return [column_key(name[:NAME_LIMIT]) for name in names]


@contextmanager
def writing(path: Path, encoding: str = "utf-8") -> Iterator[io.TextIOWrapper]:
    """Write beside `path`, and take its place only when all went well."""
    if path.exists() and not path.is_file() and not path.is_dir():  # a pipe or a device
        with path.open("w", encoding=encoding, newline="") as stream:
            yield stream
        return
    target = path.resolve()
    _remove_abandoned(target)
    # The name is this writer's own, as another process may be writing the same file.
    copy = target.parent / f".{target.name[:40]}.{secrets.token_hex(6)}.partial"
    try:
        # While the slow part runs the file has no name, so a kill leaves nothing of it.
        with TemporaryFile("w+", encoding=encoding, newline="", dir=target.parent) as stream:
            yield stream
            stream.seek(0)
            with copy.open("xb") as named:
                if target.is_file():
                    copy.chmod(target.stat().st_mode)
                named.writelines(iter(partial(stream.buffer.read, BLOCK), b""))
        copy.replace(target)
    except OSError as error:
        raise DedupError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if copy.is_file():
            copy.unlink()


def _remove_abandoned(target: Path) -> None:
    """Delete what killed writers left beside a file, as it may hold posts that are now hidden."""
    for copy in target.parent.glob(".*.partial"):
        if name := PARTIAL_NAME.fullmatch(copy.name):
            with suppress(OSError):  # another user's, or gone already
                is_old = time.time() - copy.stat().st_mtime > PARTIAL_LIFETIME
                if is_old or name[1] == target.name[:40]:
                    copy.unlink()
