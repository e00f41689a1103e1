"""Opening a store, and its transactions."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property

import sqlalchemy as sa

from dedup.database import Database
from dedup.errors import DedupError, InputError
from dedup.store import lock, schema

SESSION_SETUP = {
    # Removed posts are overwritten, not left in free pages. A larger cache keeps a big
    # transaction from locking the forum's readers out before it commits.
    "sqlite": ["PRAGMA secure_delete = ON", "PRAGMA cache_size = -200000"],
    # The server notices a machine that died, and frees its lock.
    "postgresql": ["SET tcp_keepalives_idle = 60"],
    # The connection holds the lock while it waits for a slow source.
    "mysql": ["SET SESSION wait_timeout = 28800"],
}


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

    @cached_property
    def _connection(self) -> sa.Connection:
        connection = self._cleanup.enter_context(self.database.connect())
        for statement in SESSION_SETUP[self.database.kind]:
            connection.exec_driver_sql(statement)
        connection.commit()

        def refuse_to_reconnect(*_: object) -> None:
            raise DedupError(f"The connection to the store {self.database} dropped. Run again.")

        sa.event.listen(connection.engine, "do_connect", refuse_to_reconnect)
        return connection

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

    def migrate(self) -> None:
        with self.reading() as db:
            current = schema.is_current(db)
        if not current:
            with self.writing() as db:
                schema.upgrade(db)

    def hold(self) -> None:
        """Keep other runs out until this store is closed."""
        if self.database.file:
            self._cleanup.enter_context(lock.beside_file(self.database.file))
        else:
            with self.reading() as db:
                lock.on_server(db, str(self.database))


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
            store.hold()
        if store.exists():
            store.migrate()
        yield store
