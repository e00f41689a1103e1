"""Input files as streams of bytes or text, decompressed and decoded, within limits on size."""

import codecs
import io
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from xopen import xopen

from dedup.errors import InputError

POST_LIMIT = 32 * 2**20  # characters in one post, line or XML element
EXPANSION_LIMIT = 200  # times an archive's size; forum text reaches about 10
EXPANSION_ALLOWANCE = 256 * 2**20  # below this size, any ratio is harmless
BLOCK = 2**20
ZIP_OR_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
UNDECODED = re.compile("[\udc80-\udcff]")  # the bytes that "surrogateescape" lets through
ACCENT_OR_QUOTE = re.compile("[\xa0-\xff\u2013-\u2122]")
OPEN_FILES = Path("/proc/self/fd")
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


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


def plain_name(path: Path) -> Path:
    """Return the file's name in lower case, without a suffix such as .gz."""
    name = Path(path.name.lower())
    return name.with_suffix("") if name.suffix in COMPRESSION_SUFFIXES else name


def decode(value: bytes) -> str:
    """Read the bytes of one cell, for which a database has recorded no encoding."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("cp1252", "ignore")  # its five unassigned bytes are control codes


class InputFile:
    """A file, plain or compressed, that can be read any number of times, even if it is a pipe."""

    def __init__(self, path: Path) -> None:
        self.path = self.stored_at = path
        if path.is_fifo():
            # It may hold private posts, so where it can do without a name, a kill cannot leave it.
            with self._reporting(), path.open("rb") as pipe:
                make = (
                    tempfile.TemporaryFile if OPEN_FILES.is_dir() else tempfile.NamedTemporaryFile
                )
                copy = make(prefix="dedup-")
                weakref.finalize(self, copy.close)
                shutil.copyfileobj(pipe, copy)
                copy.flush()
            self.stored_at = OPEN_FILES / str(copy.name)  # a descriptor, or else a whole path

    @contextmanager
    def open(self) -> Iterator["io.BufferedReader[Any]"]:
        """Open the file, and undo any gzip, bzip2, xz or zstd.

        The stream can peek, but not seek.
        """
        with self._reporting():
            file = self.stored_at.open("rb", buffering=0)
        # Without a name to go by, xopen goes by the content.
        with (
            file,
            open(file.fileno(), "rb", closefd=False) as packed,
            self._unpack(packed, packed.tell) as stream,
        ):
            yield stream

    def unpack(self, member: BinaryIO) -> AbstractContextManager["io.BufferedReader[Any]"]:
        """Open a file that lies inside this one, as `open` would."""
        size = self.stored_at.stat().st_size
        nameless = io.BufferedReader(_Checked(self.path, member, lambda: size))
        return self._unpack(nameless, lambda: size)

    @contextmanager
    def _unpack(
        self, packed: BinaryIO, consumed: Callable[[], int]
    ) -> Iterator["io.BufferedReader[Any]"]:
        with self._reporting():
            unpacked = xopen(packed, "rb", threads=0)
        with unpacked, io.BufferedReader(_Checked(self.path, unpacked, consumed)) as stream:
            yield stream

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot read {self.path}: {error.strerror}. Check the path."
            ) from None


class _Checked(io.RawIOBase):
    """A stream that stops at a decompression bomb, and reports a damaged archive."""

    def __init__(self, path: Path, unpacked: BinaryIO, consumed: Callable[[], int]) -> None:
        self._path, self._unpacked, self._consumed = path, unpacked, consumed
        self._size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data, consumed = self._unpacked.read(len(buffer)), self._consumed()
        except InputError:  # from the archive around this file
            raise
        except Exception as error:  # each decompressor has its own class of error
            if isinstance(error, MemoryError) or "memory" in str(error):
                raise InputError(
                    f"Too little memory to unpack {self._path}. Unpack it and name the result."
                ) from None
            raise InputError(
                f"{self._path} is damaged or cut short ({error}). Fetch it again."
            ) from None
        self._size += len(data)
        check_expansion(self._path, consumed, self._size)
        buffer[: len(data)] = data
        return len(data)


class TextFile:
    """Text in the named encoding, or else wholly in UTF-8, UTF-16 or Windows-1252.

    Bytes that do not fit are refused. A `lenient` file shows them as escapes instead, which suits
    a reader that needs none of the prose, such as that of a moderator's sheet.
    """

    def __init__(
        self, file: Path | InputFile, encoding: str | None = None, *, lenient: bool = False
    ) -> None:
        file = InputFile(file) if isinstance(file, Path) else file
        self.path, self.open = file.path, file.open
        self._errors = "backslashreplace" if lenient else "strict"
        with self.open() as stream:
            start = stream.peek(4)
            if start.startswith(ZIP_OR_WORKBOOK):
                raise InputError(
                    f"{self.path} is a workbook or a zip archive. Save it as CSV if it is a "
                    "workbook. Otherwise unpack it, and name the file inside."
                )
            # This quick pass meets a bomb or damage before a parser has spent minutes on it.
            self.size = sum(map(len, iter(partial(stream.read, BLOCK), b"")))
        is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        self._encoding = encoding or ("utf-16" if is_utf16 else self._single_encoding(lenient))

    def _single_encoding(self, lenient: bool) -> str:
        utf8_line = other_line = 0
        for number, line in self._non_ascii_lines("utf-8"):
            is_valid = not UNDECODED.search(line)
            if not is_valid:
                other_line = other_line or number
            if is_valid or ACCENT_OR_QUOTE.search(line):
                utf8_line = utf8_line or number
        if utf8_line and other_line and not lenient:
            raise InputError(
                f"{self.path}, line {other_line} is not in UTF-8, but line {utf8_line} has text "
                "that is. Save the whole file as UTF-8. If all of it is in another encoding, "
                "name that in source.encoding."
            )
        return "cp1252" if other_line and not utf8_line else "utf-8"

    def _non_ascii_lines(self, encoding: str) -> Iterator[tuple[int, str]]:
        with self.open() as stream:
            text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
            for number, line in enumerate(iter(partial(text.readline, POST_LIMIT), ""), 1):
                if not line.isascii():
                    yield number, line

    @contextmanager
    def open_text(self) -> Iterator[io.TextIOWrapper]:
        with self.open() as stream:
            try:
                yield io.TextIOWrapper(stream, self._encoding, self._errors, newline="")
            except (UnicodeError, LookupError):
                raise InputError(
                    f"{self._first_undecoded()} cannot be read as {self._encoding}. "
                    "Save the file as UTF-8, or name its encoding in source.encoding."
                ) from None

    def _first_undecoded(self) -> str:
        with suppress(UnicodeError, LookupError):  # UTF-16 that is cut short, or no encoding at all
            for number, line in self._non_ascii_lines(self._encoding):
                if UNDECODED.search(line):
                    return f"{self.path}, line {number}"
        return str(self.path)

    def contains(self, piece: str) -> bool:
        with self.open_text() as text:
            blocks = iter(lambda: text.read(BLOCK) + text.readline(BLOCK), "")
            return any(piece in block for block in blocks)

    def lines(self) -> Iterator[str]:
        with self.open_text() as text:
            for number, line in enumerate(iter(lambda: text.readline(POST_LIMIT), ""), 1):
                if len(line) == POST_LIMIT:
                    raise too_long(f"{self.path}, line {number}")
                yield line.removeprefix("\ufeff")  # files that were joined each bring their own
