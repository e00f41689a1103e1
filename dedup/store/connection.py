"""Opening a store, its transactions, and its locks.

The system or the server holds a lock, so it ends with the process that took it.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import filelock
import sqlalchemy as sa

from dedup.errors import DedupError, InputError, StoreBusyError
from dedup.io.database import Database
from dedup.store import metadata, placement, schema, verdicts
from dedup.store.metadata import Metadata
from dedup.store.placement import Placement
from dedup.store.schema import REVISION, runs
from dedup.store.verdicts import VerdictLog

log = logging.getLogger(__name__)

SESSION_SETUP = {
    # Removed posts are overwritten, not left in free pages. A big transaction's changes stay in
    # memory, or it would lock the forum's readers out before it commits.
    "sqlite": [
        "PRAGMA secure_delete = ON",
        "PRAGMA cache_size = -32000",  # kB
        "PRAGMA cache_spill = 50000",  # pages
    ],
    # The server notices a machine that died, and frees its lock.
    "postgresql": ["SET tcp_keepalives_idle = 60"],
    # The connection holds the lock while it waits for a slow source.
    "mysql": ["SET SESSION wait_timeout = 28800"],
}

# A server takes a moment to notice that the last holder has gone.
GRACE_SECONDS = 1
EXPORT_WAIT_SECONDS = 600
RUN_LOCK, EXPORT_LOCK = "dedup", "dedupx"
PG_KEY = "hashtext(:name), hashtext(:schema)"
MYSQL_KEY = "LEFT(CONCAT(:name, '_', DATABASE()), 64)"


class Store:
    """One connection does all the work, so that a run which loses its lock can write no more."""

    def __init__(self, database: Database, cleanup: ExitStack) -> None:
        if database.kind not in SESSION_SETUP:
            raise InputError(
                f"A store cannot be in {database.kind}. Add --store with a SQLite, PostgreSQL or "
                "MySQL URL, such as sqlite:///dedup.db."
            )
        self.database = database
        self._cleanup = cleanup
        self._placement: Placement | None = None

    @cached_property
    def _connection(self) -> sa.Connection:
        connection = self._cleanup.enter_context(self.database.connect(force_unicode=True))
        for statement in SESSION_SETUP[self.database.kind]:
            connection.exec_driver_sql(statement)
        if self.database.kind == "postgresql":
            schema.enable_escaping_if_needed(connection)
            self._placement = placement.locate(connection)
            placement.enter(connection, self._placement)
        connection.commit()

        def refuse_to_reconnect(*_: object) -> None:
            raise DedupError(f"The connection to the store {self.database} dropped. Run again.")

        sa.event.listen(connection.engine, "do_connect", refuse_to_reconnect)
        return connection

    @property
    def placement(self) -> Placement | None:
        """Its schema, on PostgreSQL."""
        return self._placement if self.database.kind == "postgresql" and self._connection else None

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction("BEGIN IMMEDIATE")

    @contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[sa.Connection]:
        with self._connection.begin():
            if self.database.kind == "sqlite":  # its driver would begin late, and not for DDL
                self._connection.exec_driver_sql(sqlite_begin)
            yield self._connection

    def exists(self) -> bool:
        """Whether our tables are there. Asking creates nothing."""
        if self.database.file and not self.database.file.exists():
            return False
        with self.reading() as db:
            return schema.revision(db) is not None

    def load_metadata(self) -> Metadata:
        """The defaults, for a store that does not exist yet."""
        if not self.exists():
            return Metadata()
        with self.reading() as db:
            return metadata.load(db)

    def load_verdicts(self) -> VerdictLog:
        """Empty, for a store that does not exist yet."""
        if not self.exists():
            return VerdictLog()
        with self.reading() as db:
            return verdicts.load(db)

    def migrate(self) -> None:
        with self.reading() as db:
            revision = schema.revision(db)
        if revision == REVISION:
            return
        with self.writing() as db:
            if self.placement:
                placement.create_schema(db, self.placement)
            schema.upgrade(db)
            if self.placement:
                placement.grant_reading(db, self.placement)
        if not revision and self.placement and self.placement.is_own_schema:
            log.info(
                "dedup's tables are in a schema of their own, %s, apart from the forum's.",
                self.placement.schema,
            )

    def check_writable(self) -> None:
        """Fail now if a run would, and leave nothing in the database."""
        if self.exists():
            with self.writing() as db:
                db.execute(runs.delete().where(sa.false()))
            return
        self.lock()  # which, beside a file that is yet to be made, tries its folder
        if not self.database.file or self.database.file.exists():
            with self.writing() as db:
                if self.placement:
                    placement.create_schema(db, self.placement)
                schema.probe(db)
                db.rollback()

    def warnings(self) -> list[str]:
        """Of harm that our tables may do where they are."""
        if not self.placement:
            return []
        is_new = not self.exists()
        with self.reading() as db:
            return placement.warnings(db, self.placement, is_new=is_new)

    def lock(self) -> None:
        """Keep other runs out until this store is closed."""
        if self.database.file:
            self._cleanup.enter_context(_lock_file(self.database.file))
        else:
            with self.reading() as db:
                _lock_server(db, str(self.database), self._schema)

    @contextmanager
    def exporting(self) -> Iterator[None]:
        """Wait for other exports, and keep them waiting. Runs go on."""
        if self.database.file:
            with _lock_export_file(self.database.file):
                yield
            return
        with self.reading() as db:
            _lock_export_server(db, str(self.database), self._schema)
        try:
            yield
        finally:
            if not self._connection.invalidated:
                with self.reading() as db:
                    _unlock_export_server(db, self._schema)

    @property
    def _schema(self) -> str:
        return self.placement.schema if self.placement else ""


@contextmanager
def open_store(url: str, *, exclusive: bool = False, may_be_new: bool = False) -> Iterator[Store]:
    """The store, migrated to today's tables. A new one stays untouched until `migrate`."""
    database = Database(url)
    with database.explaining("store"), ExitStack() as cleanup:
        store = Store(database, cleanup)
        if not may_be_new and not store.exists():
            raise InputError(
                f"{database} holds no results. Do `dedup run` first, or name another --store."
            )
        if exclusive:
            store.lock()
        if store.exists():
            store.migrate()
        yield store


def _busy(store: object) -> StoreBusyError:
    return StoreBusyError(f"Another run holds the store {store}. Try again when it has finished.")


@contextmanager
def _lock_file(database: Path) -> Iterator[None]:
    if not database.parent.is_dir():
        raise InputError(f"The store's folder {database.parent} does not exist. Create it.")
    lock = filelock.FileLock(f"{database}.dedup-lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise _busy(database) from None
    except OSError as error:
        raise InputError(
            f"Cannot write beside {database}: {error.strerror}. Name another place with --store."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _lock_server(db: sa.Connection, store: str, schema_name: str) -> None:
    """Held until the connection closes."""
    if not _acquire(db, RUN_LOCK, schema_name, GRACE_SECONDS):
        raise _busy(store)


@contextmanager
def _lock_export_file(database: Path) -> Iterator[None]:
    lock = filelock.FileLock(f"{database}.dedup-export-lock")
    with suppress(OSError):  # where no file can be made, no pair can be marked as exported either
        try:
            lock.acquire(timeout=EXPORT_WAIT_SECONDS)
        except filelock.Timeout:
            raise _busy(database) from None
    try:
        yield
    finally:
        lock.release()


def _lock_export_server(db: sa.Connection, store: str, schema_name: str) -> None:
    if not _acquire(db, EXPORT_LOCK, schema_name, EXPORT_WAIT_SECONDS):
        raise _busy(store)


def _unlock_export_server(db: sa.Connection, schema_name: str) -> None:
    is_postgresql = db.dialect.name == "postgresql"
    release = f"pg_advisory_unlock({PG_KEY})" if is_postgresql else f"RELEASE_LOCK({MYSQL_KEY})"
    db.execute(sa.text(f"SELECT {release}"), {"name": EXPORT_LOCK, "schema": schema_name})


def _acquire(db: sa.Connection, name: str, schema_name: str, seconds: int) -> bool:
    key = {"name": name, "schema": schema_name}
    if db.dialect.name == "postgresql":
        deadline = time.monotonic() + seconds
        while not db.scalar(sa.text(f"SELECT pg_try_advisory_lock({PG_KEY})"), key):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True
    try:
        return bool(db.scalar(sa.text(f"SELECT GET_LOCK({MYSQL_KEY}, {seconds})"), key))
    except sa.exc.DBAPIError as error:
        if "GET_LOCK" not in str(error.orig):
            raise
        raise InputError(
            "This server refuses GET_LOCK, as Galera clusters do, so it cannot hold the store. "
            "It can still be the source: add --store dedup.db, or set store.url."
        ) from None
