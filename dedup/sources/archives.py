"""Tell a backup from other files, and find the SQL dumps in it."""

import codecs
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from dedup.errors import InputError
from dedup.io.streams import InputFile, plain_name
from dedup.sources.sqldump.grammar import TOOL_MESSAGE
from dedup.sources.sqldump.scanner import cut_short
from dedup.sources.sqldump.tables import SqlDump

HEAD = 4096  # bytes that say what a file is
SQL_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|(?:--|#|%s)[^\n]*\n)*?"
    rb"(?:-- (?:PostgreSQL database|MySQL dump|MariaDB dump|phpMyAdmin|Adminer)|/\*M?!\d"
    rb"|SET \w+ = .*;|(?:DROP|CREATE) TABLE (?:IF |`))" % TOOL_MESSAGE
)
CUSTOM_FORMAT = b"PGDMP"
TABLE_OF_CONTENTS = "toc.dat"  # of pg_dump's directory and tar formats
DISCOURSE_DUMP, UPLOADS = "dump.sql.gz", "uploads"


def is_backup(file: InputFile) -> bool:
    if file.path.is_dir():
        return (file.path / TABLE_OF_CONTENTS).exists()
    head = _head(file)
    is_sql = plain_name(file.path).name.endswith((".sql", ".sql.zip")) or SQL_START.match(head)
    return bool(is_sql or _is_tar(head) or head.startswith(CUSTOM_FORMAT))


def scan_dumps(file: InputFile) -> list[SqlDump]:
    """Scan the file's own SQL text, or every dump in a tar archive."""
    if file.path.is_dir() or (head := _head(file)).startswith(CUSTOM_FORMAT):
        raise _not_plain_text(file.path)
    if head.startswith(b"PK\x03\x04"):
        raise InputError(f"{file.path} is a zip archive. Unpack it and name the result.")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(
            f"{file.path} is UTF-16, as PowerShell's > makes it. Dump it again with "
            "`mysqldump --result-file=forum.sql` or `pg_dump --file forum.sql`."
        )
    if not _is_tar(head):
        with file.open() as text:
            return [SqlDump(str(file.path), text, file.open)]
    dumps = []
    with _open_tar(file) as archive:
        for number, (name, member) in enumerate(_sql_members(archive, file.path)):
            with file.unpack(member) as text:
                reopen = partial(_open_member, file, number)
                dumps.append(SqlDump(f"{file.path} ({name[:80]})", text, reopen))
    if not dumps:
        raise InputError(
            f"{file.path} holds no {DISCOURSE_DUMP} or other .sql file. Name a database's backup."
        )
    return dumps


def _head(file: InputFile) -> bytes:
    with file.open() as stream:
        return stream.read(HEAD)


def _is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]


def _not_plain_text(path: Path) -> InputError:
    return InputError(
        f"{path} is in pg_dump's custom, directory or tar format, not its plain text. "
        f"Convert it, which needs no server: pg_restore --file forum.sql {path}"
    )


@contextmanager
def _open_tar(file: InputFile) -> Iterator[tarfile.TarFile]:
    try:
        with file.open() as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            yield archive
    except tarfile.TarError:
        raise cut_short(str(file.path)) from None


@contextmanager
def _open_member(file: InputFile, number: int) -> Iterator[BinaryIO]:
    with _open_tar(file) as archive:
        _, member = next(islice(_sql_members(archive, file.path), number, None))
        with file.unpack(member) as text:
            yield text


def _sql_members(archive: tarfile.TarFile, path: Path) -> Iterator[tuple[str, Any]]:
    """Yield the name and the content of each .sql file, which may be compressed."""
    found: list[str] = []
    while member := archive.next():
        name, parts = plain_name(Path(member.name)), Path(member.name).parts
        if name.name == TABLE_OF_CONTENTS:
            raise _not_plain_text(path)
        if found == [DISCOURSE_DUMP] and parts[:1] == (UPLOADS,):
            return  # the rest of a Discourse backup is gigabytes of pictures
        # A user's upload may be SQL too, and macOS adds files that start with ._
        is_upload = UPLOADS in parts or name.name.startswith(".")
        if name.suffix == ".sql" and member.isfile() and not is_upload:
            found.append(member.name)
            yield member.name, archive.extractfile(member)
