"""Text and tables as people really save them, and files that are written whole or not at all."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from dedup.errors import DedupError, InputError

POST_LIMIT = 32 * 2**20  # characters in one post, line or XML element
EXPANSION_LIMIT = 200  # times an archive's size; forum text reaches about 10
EXPANSION_ALLOWANCE = 256 * 2**20  # below this size, any ratio is harmless
SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("as-windows-1252", _as_windows_1252)


def check_expansion(archive: Path, packed: int, unpacked: int) -> None:
    if unpacked > max(EXPANSION_ALLOWANCE, EXPANSION_LIMIT * packed):
        raise InputError(
            f"{archive} unpacks to over {EXPANSION_LIMIT} times its size, which no forum does. "
            "If you trust it, unpack it yourself and name the result."
        )


def too_long(place: str) -> InputError:
    return InputError(
        f"{place} is longer than the limit of {POST_LIMIT // 2**20} MB. Shorten or remove it."
    )


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines of a plain or gzipped file: UTF-16 if so marked, else UTF-8 or Windows-1252."""
    try:
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            start = stream.peek(4)
            if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise InputError(f"{path} is a workbook or a zip archive. Save it as CSV.")
            wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            codec = encoding or ("utf-16" if wide else "utf-8-sig")
            errors = "strict" if encoding or wide else "as-windows-1252"
            with io.TextIOWrapper(stream, codec, errors, newline="") as text:
                packed, unpacked = path.stat().st_size, 0
                for number, line in enumerate(iter(lambda: text.readline(POST_LIMIT), ""), 1):
                    if len(line) == POST_LIMIT:
                        raise too_long(f"{path}, line {number}")
                    unpacked += len(line)
                    check_expansion(path, packed, unpacked)
                    yield line
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is damaged or cut short. Fetch it again.") from None
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot decode {path}: {error}. Check source.encoding.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def as_id(cell: str) -> str:
    """An id as its forum has it, though a column with a blank may have turned 12 into 12.0."""
    cell = cell.strip()
    return cell[:-2] if cell.endswith((".0", ",0")) and cell[:-2].isdigit() else cell


def column_key(name: str) -> str:
    """Makes `Created At`, `createdAt` and `created_at` one name."""
    return re.sub(r"[\W_]+", "", name).casefold()


class Table:
    """A delimited file. Its header is the first line whose column keys satisfy `is_header`."""

    def __init__(
        self,
        path: Path,
        is_header: Callable[[set[str]], bool],
        expected: str,
        encoding: str | None = None,
    ) -> None:
        csv.field_size_limit(POST_LIMIT)
        self.path, self._encoding = path, encoding
        opening = [line[:10_000] for line in islice(read_lines(path, encoding), HEADER_WITHIN)]
        for self._header_line, line in enumerate(opening, 1):
            for self._separator in SEPARATORS:
                names = next(csv.reader([line], delimiter=self._separator, skipinitialspace=True))
                self.columns = [column_key(name) for name in names]
                if is_header(set(self.columns)):
                    return
        first = f"It starts with {opening[0].strip()[:80]!r}." if opening else "It is empty."
        raise InputError(f"{path} has no header with {expected}. {first}")

    def rows(self, *wanted: str) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row that is not blank, with the line on which it starts."""
        for name in wanted:
            if self.columns.count(name) > 1:
                raise InputError(f"{self.path} has two columns named {name}. Rename one.")
        quoted = self._separator != "\t" or self._is_quoted()
        for line, cells in self._cells(quoted):
            if any(map(str.strip, cells[len(self.columns) :])):
                raise InputError(
                    f"{self.path}, line {line} has more cells than the header. "
                    f"Put quotes around text that holds {self._separator!r}."
                )
            if any(map(str.strip, cells)):
                yield line, dict(zip(self.columns, cells, strict=False))

    def _is_quoted(self) -> bool:
        """Tab-separated files come both with and without CSV's quoting."""
        try:
            return all(len(cells) <= len(self.columns) for _, cells in self._cells(quoted=True))
        except InputError:
            return False

    def _cells(self, quoted: bool) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(
            islice(read_lines(self.path, self._encoding), self._header_line, None),
            delimiter=self._separator,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        line = self._header_line + 1
        try:
            for cells in reader:
                yield line, cells
                line = self._header_line + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(f"{self.path}, line {line}") from None
            raise InputError(
                f"{self.path}, line {line}: a quote is misplaced or never closed. "
                'Inside quoted text, write " as "".'
            ) from None


@contextmanager
def writing(path: Path, encoding: str = "utf-8") -> Iterator[io.TextIOBase]:
    """Write beside `path`, and take its place only when all went well."""
    if path.exists() and not path.is_file() and not path.is_dir():  # a pipe or a device
        with path.open("w", encoding=encoding, newline="") as stream:
            yield stream
        return
    target = path.resolve()
    partial = target.with_name(f".{target.name}.partial")
    try:
        with partial.open("w", encoding=encoding, newline="") as stream:
            if target.is_file():
                partial.chmod(target.stat().st_mode)
            yield stream
        partial.replace(target)
    except OSError as error:
        raise DedupError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if partial.is_file():
            partial.unlink()
