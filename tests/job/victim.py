"""A real run that SIGKILLs itself on reaching a given SQL statement or commit."""

import os
import signal

import sqlalchemy as sa

from dedup.config import load_config
from dedup.job import displace, publish
from dedup.job.pipeline import run_job
from dedup.retrieval import retriever
from dedup.scoring import stored
from dedup.store import cache


def pretend_large(patch):
    """Give even the example forum an index, a cache, and nights that redo only what changed."""
    patch(cache, "MIN_QUESTIONS", 1)
    patch(retriever, "MIN_ROWS_FOR_IVFPQ", 20)
    patch(stored, "INCREMENTAL_SHARE", 0.9)
    patch(displace, "MAX_CHANGED_SHARE", 0.9)
    patch(publish, "INCREMENTAL_SHARE", 0.9)


def run_until(step, url, config, full, large=False):
    if large:
        pretend_large(setattr)
    steps, is_over = 0, False

    def take_step(*details):
        nonlocal steps, is_over
        # A run has finished by the time that it gives a server's lock back.
        is_over = is_over or any(word in str(details[2:3]) for word in ("_unlock", "RELEASE_LOCK"))
        if is_over:
            return
        steps += 1
        if steps == step:
            os.kill(os.getpid(), signal.SIGKILL)

    events = ("before_cursor_execute", "commit")
    for event in events:
        sa.event.listen(sa.Engine, event, take_step)
    try:
        return run_job(load_config(config, source=url), full=full), steps
    finally:
        for event in events:
            sa.event.remove(sa.Engine, event, take_step)
