"""A Discourse backup, a pg_dump or a mysqldump, read as the database that it was made of.

What a preset needs of it is copied to a scratch database, on which the preset then runs.
"""

import codecs
import re
import sqlite3
import tarfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import sqlalchemy as sa

from dedup.config import ColumnNames, SourceConfig, is_database
from dedup.errors import DedupError, InputError
from dedup.io.streams import InputFile, plain_name
from dedup.sources.base import located
from dedup.sources.connection import Among, ForumDatabase, NamedBy, TableSpec
from dedup.sources.recognise import NoForumError, recognise
from dedup.sources.rows import as_text, find_columns
from dedup.sources.sql import BACKUP, Selection, TableSource, main_table
from dedup.sources.sqldump.grammar import DEFAULT_SCHEMA, TOOL_MESSAGE
from dedup.sources.sqldump.scanner import cut_short
from dedup.sources.sqldump.tables import DumpedTable, SqlDump

HEAD = 4096  # bytes that say what a file is
SQL_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|(?:--|#|%s)[^\n]*\n)*?"
    rb"(?:-- (?:PostgreSQL database|MySQL dump|MariaDB dump|phpMyAdmin|Adminer)|/\*M?!\d"
    rb"|SET \w+ = .*;|(?:DROP|CREATE) TABLE (?:IF |`))" % TOOL_MESSAGE
)
CUSTOM_FORMAT = b"PGDMP"
TABLE_OF_CONTENTS = "toc.dat"  # of pg_dump's directory and tar formats


def is_backup(file: InputFile) -> bool:
    if file.path.is_dir():
        return (file.path / TABLE_OF_CONTENTS).exists()
    head = _head(file)
    is_sql = plain_name(file.path).name.endswith((".sql", ".sql.zip")) or SQL_START.match(head)
    return bool(is_sql or _is_tar(head) or head.startswith(CUSTOM_FORMAT))


def open_backup(address: str, prefix: str | None) -> "BackupSource | None":
    """None if the address is anything else, such as a database's."""
    if is_database(address) or not (path := Path(address).expanduser()).exists():
        return None
    file = InputFile(path)
    return BackupSource(file, SourceConfig(prefix=prefix, replies="")) if is_backup(file) else None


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
def _open_sql(file: InputFile) -> Iterator[BinaryIO]:
    """The SQL text: the file's own, or that of the first dump in a tar archive."""
    if file.path.is_dir() or (head := _head(file)).startswith(CUSTOM_FORMAT):
        raise _not_plain_text(file.path)
    if head.startswith(b"PK\x03\x04"):
        raise InputError(f"{file.path} is a zip archive. Unpack it and name the result.")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(
            f"{file.path} is UTF-16, as PowerShell's > makes it. Dump it again with "
            "`mysqldump --result-file=forum.sql` or `pg_dump --file forum.sql`."
        )
    with file.open() as stream:
        if not _is_tar(head):
            yield stream
            return
        try:
            with tarfile.open(fileobj=stream, mode="r|") as archive:
                member = _dump_in(archive, file.path)
                with file.unpack(member) as text:
                    yield text
        except tarfile.TarError:
            raise cut_short(str(file.path)) from None


def _dump_in(archive: tarfile.TarFile, path: Path) -> Any:
    while member := archive.next():
        name = plain_name(Path(member.name))
        if name.name == TABLE_OF_CONTENTS:
            raise _not_plain_text(path)
        # A user's upload may be SQL too, and macOS adds files that start with ._
        is_upload = "uploads" in Path(member.name).parts or name.name.startswith(".")
        if name.suffix == ".sql" and member.isfile() and not is_upload:
            return archive.extractfile(member)
    raise InputError(f"{path} holds no dump.sql.gz or other .sql file. Name a database's backup.")


class ScratchDatabase(ForumDatabase):
    """One database of a dump. A table's rows are copied in when they are first needed."""

    if_table_is_missing = "Dump the whole database, and check source.preset and source.prefix."

    def __init__(
        self, dump: SqlDump, tables: Mapping[str, DumpedTable], with_replies: bool
    ) -> None:
        # SQLite keeps a database without a name in a file that only its owner can read, and
        # unlinks that at once: not even a kill leaves it behind.
        connect = partial(sqlite3.connect, "", check_same_thread=False)
        engine = sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)
        super().__init__(engine.connect(), dump.name)
        weakref.finalize(self, self.connection.close)
        self.connection.exec_driver_sql("PRAGMA journal_mode = OFF")
        self._dump, self._dumped, self._with_replies = dump, tables, with_replies
        self._loaded: set[str] = set()

    def table_names(self) -> list[str]:
        return sorted(name for name in self._dumped if not name.startswith("dedup_"))

    def column_names(self, name: str) -> list[str]:
        if name not in self._dumped:
            raise self._no_table(name, "Check its name in the config.")
        return list(self._dump.columns(self._dumped[name]))

    def for_engine(self, prefix: str, specs: Mapping[str, TableSpec]) -> ForumDatabase:
        def order(name: str) -> tuple[bool, int]:
            """The dump's own, but with posts after the topics that say which are needed."""
            is_late = any(isinstance(rows, NamedBy) for rows in self._filters(specs[name]))
            return is_late, self._dumped[prefix + name].start

        needed = [name for name in specs if prefix + name in self._dumped.keys() - self._loaded]
        with closing(self._dump):
            for name in sorted(needed, key=order):
                self._load_spec(prefix, name, specs[name])
        return super().for_engine(prefix, specs)

    def _filters(self, spec: TableSpec) -> list[Among | NamedBy]:
        return [*spec.rows, *(() if self._with_replies else spec.question_rows)]

    def _load_spec(self, prefix: str, name: str, spec: TableSpec) -> None:
        only = {}
        for rows in self._filters(spec):
            values = (
                rows.values
                if isinstance(rows, Among)
                else self._keys(prefix + rows.table, rows.key)
            )
            only[rows.column] = {value.encode() for value in values}
        self.load(prefix + name, spec.columns, only)

    def load(self, name: str, wanted: Sequence[str], only: Mapping[str, set[bytes]]) -> None:
        if name in self._loaded:
            return
        table = self._dumped[name]
        types = self._dump.columns(table)
        columns = [column for column in wanted if column in types]
        quote = self.connection.dialect.identifier_preparer.quote_identifier
        collation = "NOCASE" if self._dump.ignores_case else "BINARY"
        listed = ", ".join(f"{quote(name)} {types[name]} COLLATE {collation}" for name in columns)
        driver: Any = self.connection.connection.driver_connection
        driver.execute(f"CREATE TABLE {quote(table.name)} ({listed or 'no_known_column'})")
        self._loaded.add(table.name)
        if not columns or not only.keys() <= set(columns):
            return  # the preset will name the column that is missing
        insert = f"INSERT INTO {quote(table.name)} VALUES ({', '.join('?' * len(columns))})"
        driver.executemany(insert, self._dump.rows(table, columns, only))
        key = [columns[0], *(column for column in columns[1:2] if types[column] == "INTEGER")]
        index = quote(f"{table.name} by key")
        driver.execute(f"CREATE INDEX {index} ON {quote(name)} ({', '.join(map(quote, key))})")
        driver.commit()

    def _keys(self, table: str, column: str) -> Iterable[str]:
        if table not in self._loaded or column not in self.column_names(table):
            return ()
        return map(as_text, self.connection.scalars(sa.select(sa.table(table, sa.column(column)))))


class BackupSource(TableSource):
    def __init__(self, file: InputFile, config: SourceConfig) -> None:
        if config.query:
            raise _needs_database("source.query")
        dump = SqlDump(str(file.path), partial(_open_sql, file), config.encoding)
        with _explaining_scratch():
            self._scratch, self.recognised = _find_forum(dump, config)
        given = config.model_dump(exclude_defaults=True)
        if "columns" in self.recognised:
            given["columns"] = self.recognised["columns"] | given.get("columns", {})
        super().__init__(SourceConfig(**self.recognised | given) if self.recognised else config)
        self.identity = f"{BACKUP}{located(file.path)} ({self._part})"

    @contextmanager
    def _open(self) -> Iterator[ForumDatabase]:
        assert self._preset
        with _explaining_scratch():
            yield self._scratch.for_engine(self._prefix, self._preset.tables)

    def _column_names(self, table: str) -> list[str]:
        return self._scratch.column_names(table)

    @contextmanager
    def _read_table(
        self, table: str, columns: ColumnNames, where: str | None = None, also: Sequence[str] = ()
    ) -> Iterator[Selection]:
        names = self._column_names(table)
        found = find_columns(names, columns, f"The table {table}", self.warnings)
        wanted = [*found.values(), *also]
        kept = [name for name in names if name in wanted or name.lower() in (where or "").lower()]
        query = sa.select(*map(sa.column, wanted)).select_from(sa.table(table))
        query = query.where(sa.literal_column(f"({where or 1}\n)"))
        with _explaining_scratch():
            self._scratch.load(table, kept, {})
            places = {field: at for at, field in enumerate(found)}
            yield Selection(places, self._scratch.each(query))

    def _select(self, query: str, setting: str, columns: ColumnNames) -> NoReturn:
        raise _needs_database(setting)


def _needs_database(setting: str) -> InputError:
    return InputError(f"A SELECT in {setting} needs a live database. For a backup, name a table.")


def _find_forum(dump: SqlDump, config: SourceConfig) -> tuple[ScratchDatabase, dict[str, Any]]:
    """The database that holds the forum, and the settings that the config leaves to us."""
    is_named = config.preset or config.table != SourceConfig().table
    found, failure = {}, None
    for namespace, tables in dump.tables.items():
        if is_named and main_table(config) not in tables:
            continue
        scratch = ScratchDatabase(dump, tables, with_replies=config.replies is None)
        try:
            found[namespace] = scratch, {} if is_named else recognise(scratch, config.prefix)
        except NoForumError as error:
            failure = error
    # After a restore, Discourse keeps the earlier site in the schema `backup`.
    found = {key: found[key] for key in found if key[1] == DEFAULT_SCHEMA} or found
    if len(found) > 1:
        names = ", ".join(".".join(key).removesuffix(f".{DEFAULT_SCHEMA}") for key in found)
        raise InputError(f"{dump.name} holds forums in {names[:200]}. Dump one database alone.")
    if not found:
        lacks = f"table {main_table(config)!r}" if is_named else "tables"
        raise failure or InputError(
            f"{dump.name} has no {lacks}. Check that it is a dump of the whole forum, "
            "and any source.preset, source.prefix or source.table in the config."
        )
    return next(iter(found.values()))


@contextmanager
def _explaining_scratch() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, sa.exc.DBAPIError) as error:
        cause = str(getattr(error, "orig", error))[:200]
        if re.search("disk|unable to open", cause):
            raise DedupError(
                f"Cannot write a temporary file: {cause}. "
                "Free some space, or set TMPDIR to a folder with room."
            ) from None
        raise InputError(
            f"Cannot query the backup: {cause}. On a backup, source.where is SQLite's SQL."
        ) from None
