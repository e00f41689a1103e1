"""What a run finds of earlier ones, and what it leaves for later ones."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dedup.errors import DedupError
from dedup.models import Model
from dedup.store import Store, memory, runs


class Stopwatch:
    def __init__(self) -> None:
        self._started = self._last = time.perf_counter()
        self.laps: dict[str, float] = {}

    def lap(self, stage: str) -> float:
        """Note that the stage has ended, and give the seconds so far."""
        began, self._last = self._last, time.perf_counter()
        self.laps[stage] = round(self._last - began, 2)
        return round(self._last - self._started, 1)


def recall(store: Store) -> memory.Memory:
    if not store.exists():
        return memory.Memory()
    with store.reading() as db:
        return memory.recall(db)


@contextmanager
def journal(store: Store, forum: str, model: Model, aim: memory.Aim, full: bool) -> Iterator[int]:
    """Note what this run was asked to do, yield its number, and note why it failed if it does."""
    with store.writing() as db:
        memory.remember(db, forum=forum, model=model.name)
        memory.remember(db, named_threshold=aim.threshold, named_precision=aim.precision)
        if full:
            memory.remember(db, full="asked")
        run = runs.start(db)
    try:
        with store.database.explaining("store"):
            yield run
    except (DedupError, OSError) as error:
        # The store itself may be what failed.
        with suppress(DedupError), store.database.explaining("store"), store.writing() as db:
            runs.fail(db, run, str(error))
        raise
