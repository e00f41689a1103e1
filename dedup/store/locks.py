"""The locks that keep a store's writers apart.

The system or the server holds a lock, so it ends with the process that took it.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import sqlalchemy as sa

from dedup.errors import InputError, StoreBusyError
from dedup.io.database import Database

PG_KEY = "hashtext(:name), hashtext(:schema)"
MYSQL_KEY = "LEFT(CONCAT(:name, '_', DATABASE()), 64)"


class Lock(NamedTuple):
    name: str  # on a server
    suffix: str  # of an empty file beside a SQLite database
    seconds: int  # how long to wait for its holder


# A server takes a moment to notice that the last holder has gone.
RUN = Lock("dedup", ".dedup-lock", 1)
EXPORT = Lock("dedupx", ".dedup-export-lock", 600)


def busy(store: object) -> StoreBusyError:
    return StoreBusyError(f"Another run holds the store {store}. Try again when it has finished.")


@contextmanager
def on_file(database: Path, lock: Lock) -> Iterator[None]:
    if not database.parent.is_dir():
        raise InputError(f"The store's folder {database.parent} does not exist. Create it.")
    file = filelock.FileLock(f"{database}{lock.suffix}")
    try:
        file.acquire(timeout=lock.seconds)
    except filelock.Timeout:
        raise busy(database) from None
    except OSError as error:
        # Where no file can be made, an export cannot mark pairs as sent either, so it may go on.
        if lock != EXPORT:
            raise InputError(
                f"Cannot write beside {database}: {error.strerror}. "
                "Name another place with --store."
            ) from None
    try:
        yield
    finally:
        file.release()


def acquire(db: sa.Connection, lock: Lock, schema: str) -> bool:
    """Take a server's lock for this connection, and tell whether that worked in time."""
    key = {"name": lock.name, "schema": schema}
    if db.dialect.name == "postgresql":
        deadline = time.monotonic() + lock.seconds
        while not db.scalar(sa.text(f"SELECT pg_try_advisory_lock({PG_KEY})"), key):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True
    try:
        return bool(db.scalar(sa.text(f"SELECT GET_LOCK({MYSQL_KEY}, {lock.seconds})"), key))
    except sa.exc.DBAPIError as error:
        if "GET_LOCK" not in str(error.orig):
            raise
        raise InputError(
            "This server refuses GET_LOCK, as Galera clusters do, so it cannot hold the store. "
            "It can still be the source: add --store dedup.db, or set store.url."
        ) from None


def release(db: sa.Connection, lock: Lock, schema: str) -> None:
    is_postgresql = db.dialect.name == "postgresql"
    call = f"pg_advisory_unlock({PG_KEY})" if is_postgresql else f"RELEASE_LOCK({MYSQL_KEY})"
    db.execute(sa.text(f"SELECT {call}"), {"name": lock.name, "schema": schema})


class Session:
    """A PostgreSQL session, which holds the locks and the search path.

    A transaction pool, such as PgBouncer can be, lends a client another session for each
    transaction. Our lock would then keep nobody out, and our search path would pass to the forum.
    """

    def __init__(self, db: sa.Connection, database: Database) -> None:
        self._database = database
        with db.begin():
            self._process = _server_process(db)
        # A pool makes up the process id that it tells a client which connects.
        driver: Any = db.connection.driver_connection
        self._may_be_pooled = getattr(driver.info, "backend_pid", None) != self._process
        if self._may_be_pooled:
            with database.connect() as other:
                if _server_process(other) == self._process:
                    raise self._shared()
            with db.begin():
                self.check(db)

    def check(self, db: sa.Connection) -> None:
        """Fail unless this transaction runs in the same session as the first did."""
        if self._may_be_pooled and _server_process(db) != self._process:
            raise self._shared()

    def _shared(self) -> InputError:
        return InputError(
            f"The store {self._database} is reached through a transaction pool, which would lose "
            "its lock. Set store.url to the server's own port, a session pool or a SQLite file."
        )


def _server_process(db: sa.Connection) -> int:
    return int(db.scalar(sa.text("SELECT pg_backend_pid()")))
