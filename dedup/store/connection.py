"""Opening a store: its connection, its transactions and its migration."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property

import sqlalchemy as sa

from dedup.errors import DedupError, InputError
from dedup.io.database import Database
from dedup.store import backup, locks, metadata, placement, schema, verdicts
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


class Store:
    """An open store. It has one connection, so a run that loses its lock can write no more."""

    def __init__(self, database: Database, cleanup: ExitStack) -> None:
        if database.kind not in SESSION_SETUP:
            raise InputError(
                f"A store cannot be in {database.kind}. Add --store with a SQLite, PostgreSQL or "
                "MySQL URL, such as sqlite:///dedup.db."
            )
        self.database = database
        self._cleanup = cleanup
        self._placement: Placement | None = None
        self._session: locks.Session | None = None
        self._is_locked = False

    @cached_property
    def _connection(self) -> sa.Connection:
        if self.database.file:
            with suppress(OSError):  # the file exists already, or else connecting will say why not
                self.database.file.touch(mode=0o600, exist_ok=False)
        connection = self._cleanup.enter_context(self.database.connect(force_unicode=True))
        if self.database.kind == "postgresql":
            self._session = locks.Session(connection, self.database)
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
        """Which schema holds the store. Only PostgreSQL has one."""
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
            elif self._session:
                self._session.check(self._connection)
            yield self._connection

    def exists(self) -> bool:
        """Tell whether our tables are there, without creating anything."""
        if self.database.file and not self.database.file.exists():
            return False
        with self.reading() as db:
            return schema.revision(db) is not None

    def load_metadata(self) -> Metadata:
        """A store that does not exist yet gives the defaults."""
        if not self.exists():
            return Metadata()
        with self.reading() as db:
            return metadata.load(db)

    def load_verdicts(self) -> VerdictLog:
        """A store that does not exist yet has none."""
        if not self.exists():
            return VerdictLog()
        with self.reading() as db:
            return verdicts.load(db)

    def migrate(self) -> None:
        """Make the tables, or bring an older release's up to date. No run may be using them."""
        if self._revision() != REVISION:
            with nullcontext() if self._is_locked else self._holding(locks.RUN):
                self._upgrade()

    def _revision(self) -> str | None:
        with self.reading() as db:
            revision = schema.revision(db)
        if revision and revision > REVISION:
            raise InputError("A newer release of dedup wrote this store. Upgrade dedup to open it.")
        return revision

    def _upgrade(self) -> None:
        revision = self._revision()
        if revision == REVISION:  # the lock's last holder has done it
            return
        if revision:
            with self.reading() as db:
                saved = backup.save_verdicts(db, self.database)
            if saved:
                log.info("Upgrading the store. A copy of its verdicts is in %s.", saved)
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
        """Warn if our tables may harm the forum's backups where they are."""
        if not self.placement:
            return []
        is_new = not self.exists()
        with self.reading() as db:
            return placement.warnings(db, self.placement, is_new=is_new)

    def lock(self) -> None:
        """Keep other runs out until this store is closed."""
        self._cleanup.enter_context(self._holding(locks.RUN))
        self._is_locked = True

    def exporting(self) -> AbstractContextManager[None]:
        """Wait for other exports, and keep them waiting. Runs go on."""
        return self._holding(locks.EXPORT)

    @contextmanager
    def _holding(self, lock: locks.Lock) -> Iterator[None]:
        if self.database.file:
            with locks.on_file(self.database.file, lock):
                yield
            return
        schema_name = self.placement.schema if self.placement else ""
        with self.reading() as db:
            if not locks.acquire(db, lock, schema_name):
                raise locks.busy(self.database)
        try:
            yield
        finally:
            # A connection that has dropped holds no lock.
            with suppress(DedupError, sa.exc.SQLAlchemyError), self.reading() as db:
                locks.release(db, lock, schema_name)


@contextmanager
def open_store(url: str, *, exclusive: bool = False, may_be_new: bool = False) -> Iterator[Store]:
    """Open the store, and migrate it if it is old. A new one is not created until `migrate`."""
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
