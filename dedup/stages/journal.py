"""What a run finds of earlier ones, and what it leaves for later ones."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dedup.errors import DedupError
from dedup.models import Model
from dedup.store import Store, memory, runs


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
