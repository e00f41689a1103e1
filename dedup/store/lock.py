"""The run lock. The system or the server holds it, so it ends with the process that took it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import sqlalchemy as sa

from dedup.errors import InputError, StoreBusyError

# A server takes a moment to notice that the last holder has gone.
GRACE_SECONDS = 1


def _busy(store: object) -> StoreBusyError:
    return StoreBusyError(f"Another run holds the store {store}. Try again when it has finished.")


@contextmanager
def beside_file(database: Path) -> Iterator[None]:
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


def on_server(db: sa.Connection, store: str) -> None:
    """Held until the connection closes."""
    if db.dialect.name != "postgresql":
        take = f"SELECT GET_LOCK(CONCAT('dedup_', LEFT(DATABASE(), 58)), {GRACE_SECONDS})"
        if not db.scalar(sa.text(take)):
            raise _busy(store)
        return
    take = "SELECT pg_try_advisory_lock(hashtext('dedup'), hashtext(current_schema()))"
    if db.scalar(sa.text(take)) is False:
        db.execute(sa.select(sa.func.pg_sleep(GRACE_SECONDS)))
        if not db.scalar(sa.text(take)):
            raise _busy(store)
