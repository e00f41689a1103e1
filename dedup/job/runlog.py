"""The log of runs, which shows a night that failed and a source that has fallen silent."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from itertools import islice, pairwise

import sqlalchemy as sa

from dedup.errors import DedupError, without_passwords
from dedup.records import Summary, now
from dedup.store import Store, metadata

CHANGES_COMPARED = 20  # a silence is measured against the gaps between this many changes
MIN_GAPS = 3
USUAL_QUANTILE = 0.9  # high enough to cover weekends, and low enough to leave out an outage
UNUSUAL_FACTOR = 3
MIN_SILENCE = timedelta(days=3)  # an hourly job's last changes may all be from one busy day


class RunLog:
    """One run's entry. It is made only once the run writes, so a refused first run leaves none."""

    def __init__(self, store: Store) -> None:
        self._store, self.started_at = store, now()
        self._id: int | None = None
        self.gave_held_warnings = False

    def start(self, db: sa.Connection) -> None:
        self._id = metadata.start_run(db, self.started_at)

    def hold(self, warnings: Sequence[str]) -> None:
        """Keep warnings for whichever run finishes next, as this one may not."""
        if warnings:
            with self._store.writing() as db:
                metadata.hold_warnings(db, warnings)

    def finish(self, db: sa.Connection, summary: Summary) -> None:
        """Save the summary, after adding the held warnings. A later call replaces it."""
        assert self._id is not None
        held = metadata.load(db).held_warnings or []
        warnings, self.gave_held_warnings = [*held, *summary.warnings], bool(held)
        if not (summary.new or summary.changed or summary.removed):
            warnings += silence_warning(metadata.changes_seen(db, self._id), self.started_at)
        summary.warnings = list(dict.fromkeys(warnings))
        metadata.finish_run(db, self._id, summary)

    def fail(self, error: Exception) -> None:
        if self._id or self._store.exists():
            with self._store.writing() as db:
                run_id = self._id or metadata.start_run(db, self.started_at)
                metadata.fail_run(db, run_id, without_passwords(str(error)))


@contextmanager
def logged_run(store: Store) -> Iterator[RunLog]:
    """Log why the run in this block fails, if it does. The store must be locked."""
    run = RunLog(store)
    try:
        with store.database.explaining("store"):
            yield run
    except (DedupError, OSError) as error:
        # The store itself may be what failed.
        with suppress(DedupError), store.database.explaining("store"):
            run.fail(error)
        raise
    if run.gave_held_warnings:
        with store.writing() as db:
            metadata.save(db, held_warnings=None)


def silence_warning(runs: Iterable[tuple[datetime, bool]], tonight: datetime) -> list[str]:
    """Warn on the first night that the source has been unchanged for unusually long.

    An export that is no longer renewed looks just like a quiet forum. `runs` has each earlier run's
    start, newest first, and whether it found a change.
    """
    earlier = iter(runs)
    last_run, found_change = next(earlier, (tonight, False))
    changes = [last_run] * found_change
    changes += islice((start for start, found in earlier if found), CHANGES_COMPARED)
    gaps = sorted(later - sooner for later, sooner in pairwise(changes))
    if len(gaps) < MIN_GAPS:
        return []
    usual = gaps[round(USUAL_QUANTILE * (len(gaps) - 1))]
    if not last_run <= changes[0] + max(UNUSUAL_FACTOR * usual, MIN_SILENCE) < tonight:
        return []
    days = round((tonight - changes[0]) / timedelta(days=1))
    return [
        f"The source's questions have not changed for {days} days, since {changes[0].date()}. That "
        "is unusual, so if it is an export, a backup or a replica, check that it is still renewed."
    ]
