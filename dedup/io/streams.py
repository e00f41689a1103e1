"""Input files as streams of bytes or text, decompressed and decoded, within limits on size."""

import io
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import Any, BinaryIO

import chardet
from xopen import xopen

from dedup.errors import InputError

POST_LIMIT = 32 * 2**20  # characters in one post, line or XML element
EXPANSION_LIMIT = 200  # times an archive's size; forum text reaches about 10
EXPANSION_ALLOWANCE = 256 * 2**20  # below this size, any ratio is harmless
BLOCK = 2**20
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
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
    """The file's name in lower case, without a suffix such as .gz."""
    name = Path(path.name.lower())
    return name.with_suffix("") if name.suffix in COMPRESSION_SUFFIXES else name


def detect_encoding(data: bytes) -> str:
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)
    return found["encoding"] or "cp1252"  # None stands for binary data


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
        """Its bytes, out of gzip, bzip2, xz or zstd. The stream can peek, but not seek."""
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
        """The same for a file inside this one."""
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
    """Stops at a decompression bomb, and reports damage."""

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
    """Text in the named encoding, or else in UTF-8, UTF-16 or Windows-1252."""

    def __init__(self, file: Path | InputFile, encoding: str | None = None) -> None:
        file = InputFile(file) if isinstance(file, Path) else file
        self.path, self.open = file.path, file.open
        self.size, sample = 0, b""
        # This quick pass also meets a bomb or damage before a parser has spent minutes on it.
        with self.open() as stream:
            while block := stream.read(BLOCK) + stream.readline(BLOCK):
                self.size += len(block)
                if not sample and not block.isascii():
                    sample = next(filterfalse(bytes.isascii, block.splitlines()))
        self._encoding = encoding or detect_encoding(sample)
        self._errors = "strict" if encoding else "replace"

    @contextmanager
    def open_text(self) -> Iterator[io.TextIOWrapper]:
        with self.open() as stream:
            try:
                yield io.TextIOWrapper(stream, self._encoding, self._errors, newline="")
            except (UnicodeError, LookupError) as error:
                raise InputError(
                    f"Cannot decode {self.path}: {error}. Check source.encoding."
                ) from None

    def lines(self) -> Iterator[str]:
        with self.open_text() as text:
            for number, line in enumerate(iter(lambda: text.readline(POST_LIMIT), ""), 1):
                if len(line) == POST_LIMIT:
                    raise too_long(f"{self.path}, line {number}")
                yield line.removeprefix("\ufeff")  # files that were joined each bring their own
