"""Bring the store's questions, replies and closures up to date with the source.

Nothing is written until the source has been read in full and the guards have let it pass.
"""

import secrets
from contextlib import ExitStack

from dedup.job.context import Job
from dedup.job.ingest import ingest, record_closures
from dedup.job.plan import forget_inputs
from dedup.job.replies import ingest_replies, scan_replies
from dedup.job.scan import check_changes, check_identity, identify, scan
from dedup.job.threshold import threshold_spec
from dedup.sources import Source
from dedup.store import metadata, replies


def sync_source(job: Job, source: Source, *, full: bool, same_forum: bool) -> None:
    store, config, summary, previous = job.store, job.config, job.summary, job.store.load_metadata()
    forum, author_key = identify(source, store), previous.author_key or secrets.token_hex(16)
    if not (same_forum or source.continues(previous.forum or "")):
        check_identity(forum, previous, config.source)
    spec = threshold_spec(config.match, previous, job.models.info, store)
    # A --full that was killed is still owed, but not the part of it that was done.
    full = previous.full == "asked" or (full and previous.full is None)

    with ExitStack() as spills:
        changes = spills.enter_context(
            scan(source, store, job.cache, config, author_key, everything=full)
        )
        if not same_forum:
            check_changes(changes, config.source.max_removed_share)
        reply_changes = spills.enter_context(
            scan_replies(source, store, config, author_key, changes.left_out, everything=full)
        )
        if not same_forum:
            reply_changes.check(changes.removed, config.source.max_removed_share)
        job.watch.lap("read")

        store.migrate()
        with store.writing() as db:
            metadata.save(db, forum=forum, author_key=author_key, **job.models.to_metadata())
            metadata.save(db, named_threshold=spec.threshold, named_precision=spec.precision)
            metadata.save(db, excluded_categories=changes.excluded_categories)
            if full:
                metadata.save(db, full="asked")
                forget_inputs(db)
            job.log.start(db)
        job.log.hold(spec.warnings)
        job.log.hold(ingest(store, job.cache, job.executor, changes))
        changes.row_hashes = None  # saved by now, and large
        job.log.hold(ingest_replies(store, job.executor, source, reply_changes))
    with store.writing() as db:
        replies.note_changed_questions(db)
        summary.replies = replies.count(db)

    if changes.recorded_duplicates is not None:
        record_closures(store, changes.recorded_duplicates)
    if full:
        with store.writing() as db:
            metadata.save(db, full="renewed")
    summary.questions, summary.new = changes.visible, changes.new
    summary.changed, summary.removed = changes.changed, len(changes.removed)
    summary.warnings += changes.warnings
