"""A Discourse backup, a pg_dump or a mysqldump, read as the database that it was made of.

What a preset needs is copied to a scratch database, on which the preset then runs. A plain table
is read straight from the dump.
"""

import re
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import sqlalchemy as sa

from dedup.config import ColumnNames, SourceConfig, is_database
from dedup.errors import DedupError, InputError
from dedup.io.streams import InputFile
from dedup.sources.archives import is_backup, scan_dumps
from dedup.sources.base import located
from dedup.sources.connection import Among, ForumDatabase, NamedBy, TableSpec
from dedup.sources.recognise import NoForumError, recognise
from dedup.sources.rows import as_text, find_columns
from dedup.sources.sql import BACKUP, Selection, TableSource, main_table
from dedup.sources.sqldump.grammar import DEFAULT_SCHEMA, Column
from dedup.sources.sqldump.rows import RowReader
from dedup.sources.sqldump.tables import DumpedTable, Namespace, SqlDump


def open_backup(address: str, prefix: str | None) -> "BackupSource | None":
    """Open a backup for its questions. Returns None if the address is anything else."""
    if is_database(address) or not (path := Path(address).expanduser()).exists():
        return None
    file = InputFile(path)
    return BackupSource(file, SourceConfig(prefix=prefix, replies="")) if is_backup(file) else None


class ScratchDatabase(ForumDatabase):
    """One database of a dump. A table's rows are copied in when they are first needed."""

    if_table_is_missing = "Dump the whole database, and check source.preset and source.prefix."

    def __init__(self, dump: SqlDump, namespace: Namespace, config: SourceConfig) -> None:
        # SQLite keeps a database without a name in a file that only its owner can read, and
        # unlinks that at once: not even a kill leaves it behind.
        connect = partial(sqlite3.connect, "", check_same_thread=False)
        engine = sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)
        super().__init__(engine.connect(), dump.name)
        weakref.finalize(self, self.connection.close)
        self.connection.exec_driver_sql("PRAGMA journal_mode = OFF")
        self.dump, self.namespace, self._config = dump, namespace, config
        self._dumped = dump.tables[namespace]
        self._loaded: set[str] = set()

    def table_names(self) -> list[str]:
        return sorted(name for name in self._dumped if not name.startswith("dedup_"))

    def column_types(self, name: str) -> dict[str, Column]:
        return self.dump.columns(self.dumped_table(name))

    def dumped_table(self, name: str) -> DumpedTable:
        if name not in self._dumped:
            raise self._no_table(name, "Check its name in the config.")
        return self._dumped[name]

    def for_engine(self, prefix: str, specs: Mapping[str, TableSpec]) -> ForumDatabase:
        def order(name: str) -> tuple[bool, int]:
            """The dump's own, but with posts after the topics that say which are needed."""
            is_late = any(isinstance(rows, NamedBy) for rows in self._filters(specs[name]))
            return is_late, self._dumped[prefix + name].start

        needed = [name for name in specs if prefix + name in self._dumped.keys() - self._loaded]
        with closing(RowReader(self.dump, self._config.encoding)) as reader:
            for name in sorted(needed, key=order):
                only = {
                    rows.column: {value.encode() for value in self._values(prefix, rows)}
                    for rows in self._filters(specs[name])
                }
                self._load(reader, self._dumped[prefix + name], specs[name], only)
        return super().for_engine(prefix, specs)

    def _filters(self, spec: TableSpec) -> list[Among | NamedBy]:
        return [*spec.rows, *(() if self._config.replies is None else spec.question_rows)]

    def _values(self, prefix: str, rows: Among | NamedBy) -> Iterable[str]:
        if isinstance(rows, Among):
            return rows.values
        table = prefix + rows.table
        if table not in self._loaded or rows.key not in self.column_names(table):
            return ()
        keys = self.connection.scalars(sa.select(sa.table(table, sa.column(rows.key))))
        return map(as_text, keys)

    def _load(
        self, reader: RowReader, table: DumpedTable, spec: TableSpec, only: dict[str, set[bytes]]
    ) -> None:
        types = {name: column.affinity for name, column in self.dump.columns(table).items()}
        columns = [column for column in spec.columns if column in types]
        quote = self.connection.dialect.identifier_preparer.quote_identifier
        collation = "NOCASE" if self.dump.dialect.server == "mysql" else "BINARY"
        listed = ", ".join(f"{quote(name)} {types[name]} COLLATE {collation}" for name in columns)
        driver: Any = self.connection.connection.driver_connection
        driver.execute(f"CREATE TABLE {quote(table.name)} ({listed or 'no_known_column'})")
        self._loaded.add(table.name)
        if not columns or not only.keys() <= set(columns):
            return  # the preset will name the column that is missing
        insert = f"INSERT INTO {quote(table.name)} VALUES ({', '.join('?' * len(columns))})"
        driver.executemany(insert, reader.rows(table, columns, only))
        for key in (columns[:1], spec.lookup.split()):
            if key and set(key) <= set(columns):
                index = f"{quote(f'{table.name} by {key}')} ON {quote(table.name)}"
                driver.execute(f"CREATE INDEX {index} ({', '.join(map(quote, key))})")
        driver.commit()


class BackupSource(TableSource):
    def __init__(self, file: InputFile, config: SourceConfig) -> None:
        if config.query:
            raise _needs_database("source.query")
        with _explaining_scratch():
            self._scratch, self.recognised = _find_forum(file, config)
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
        from dedup.sources.sqldump.condition import Condition  # sqlglot is slow to import

        dump, types = self._scratch.dump, self._scratch.column_types(table)
        found = find_columns(types, columns, f"The table {table}", self.warnings)
        condition = Condition(where or "TRUE", types, dump.dialect)
        wanted = [*condition.columns, *found.values(), *also]
        places = {field: at for at, field in enumerate(found, len(condition.columns))}
        with closing(RowReader(dump, self.config.encoding)) as reader:
            rows = reader.rows(self._scratch.dumped_table(table), wanted, only={})
            yield Selection(places, filter(condition.admits, rows))

    def _select(self, query: str, setting: str, columns: ColumnNames) -> NoReturn:
        raise _needs_database(setting)


def _needs_database(setting: str) -> InputError:
    return InputError(f"A SELECT in {setting} needs a live database. For a backup, name a table.")


def _find_forum(file: InputFile, config: SourceConfig) -> tuple[ScratchDatabase, dict[str, Any]]:
    """Find the one database that holds a forum, and the settings that the config leaves to us."""
    dumps = scan_dumps(file)
    # An archive of a whole site also has the empty tables that its installers create.
    dumps = [dump for dump in dumps if dump.has_rows] or dumps
    if len(dumps) == 1 and dumps[0].fault:
        raise dumps[0].fault
    is_named = config.preset or config.table != SourceConfig().table
    found, failures = [], [dump.fault for dump in dumps if dump.fault]
    for dump in dumps:
        for namespace, tables in dump.tables.items():
            if is_named and main_table(config) not in tables:
                continue
            scratch = ScratchDatabase(dump, namespace, config)
            try:
                found.append((scratch, {} if is_named else recognise(scratch, config.prefix)))
            except NoForumError as error:
                failures.append(error)
    if not found and failures:
        raise failures[0]
    if not found:
        lacks = f"table {main_table(config)!r}" if is_named else "tables"
        raise InputError(
            f"{file.path} has no {lacks}. Check that it is a dump of the whole forum, "
            "and any source.preset, source.prefix or source.table in the config."
        )
    # After a restore, Discourse keeps the earlier site in the schema `backup`.
    found = [forum for forum in found if forum[0].namespace[1] == DEFAULT_SCHEMA] or found
    _check_is_one_whole_forum([scratch for scratch, _ in found], file)
    return found[0]


def _check_is_one_whole_forum(forums: list[ScratchDatabase], file: InputFile) -> None:
    if len({forum.dump for forum in forums}) > 1:
        names = " and ".join(
            forum.name.removeprefix(str(file.path)).strip(" ()") for forum in forums
        )
        raise InputError(f"{file.path} holds forums in {names[:200]}. Unpack it and name one.")
    if len(forums) > 1:
        names = ", ".join(".".join(f.namespace).removesuffix(f".{DEFAULT_SCHEMA}") for f in forums)
        raise InputError(f"{file.path} holds forums in {names[:200]}. Dump one database alone.")
    dump = forums[0].dump
    if dump.fault:
        raise dump.fault
    if not dump.has_rows:
        raise InputError(
            f"{dump.name} defines tables, but has no rows. "
            "Make the dump again without --schema-only or --no-data."
        )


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
        raise InputError(f"Cannot query the backup: {cause}. Check source.preset.") from None
