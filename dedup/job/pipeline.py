"""The job, from a source to published clusters.

Every stage commits in batches and finds its work in the store, so the run after a killed one
simply goes on. Nothing but the review folder's verdicts is written until the source has been read
in full, and the model has loaded or is the last run's. That one is loaded only if there is work.
"""

import functools
import secrets
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from dedup.config import Config
from dedup.executors import open_executor
from dedup.job.deliver import deliver, read_sheets
from dedup.job.idle import has_work, idle_outcome, inputs_digest
from dedup.job.ingest import ingest
from dedup.job.publish import publish, threshold_spec
from dedup.job.replies import ingest_replies, scan_replies
from dedup.job.runlog import logged_run
from dedup.job.scan import check_changes, check_identity, identify, scan
from dedup.models.info import DEFAULT_MODEL
from dedup.records import Summary
from dedup.review.folder import open_folder
from dedup.sources import Source, open_source
from dedup.store import metadata, open_store
from dedup.store.cache import Cache
from dedup.store.metadata import Metadata

if TYPE_CHECKING:
    from dedup.job.inference import InferenceStages

STAGES = "load", "read", "clean", "encode", "match", "publish"


def run_job(
    config: Config, *, source: Source | None = None, full: bool = False, same_forum: bool = False
) -> Summary:
    """Without a `source`, the config's is read."""
    watch = _Stopwatch()
    with ExitStack() as stack:
        store = stack.enter_context(open_store(config.store_url, exclusive=True, may_be_new=True))
        run = stack.enter_context(logged_run(store))
        source = open_source(config.source) if source is None else source
        executor = stack.enter_context(open_executor(config.engine))
        cache = Cache(store, config.store.cache)
        # The lock keeps other writers out, so this holds for the whole run.
        previous = store.load_metadata()
        forum = identify(source, store)
        if not (same_forum or source.continues(previous.forum or "")):
            check_identity(forum, previous, config.source)
        if config.review.folder:
            open_folder(config.review)
        verdict_log = store.load_verdicts()
        # A --full that was killed is still owed, but not the part of it that was done.
        full = previous.full == "asked" or (full and previous.full is None)
        name = config.match.model or previous.model or DEFAULT_MODEL
        inputs = inputs_digest(name, config, previous, verdict_log.reviewed())
        inference = None if full else idle_outcome(previous, inputs)
        stages = functools.cache(lambda: _load_model(name, config, previous))
        model = inference.model if inference else stages().model_info
        spec = threshold_spec(config.match, previous, model, verdict_log)
        watch.lap("load")

        author_key = previous.author_key or secrets.token_hex(16)
        changes = stack.enter_context(
            scan(source, store, cache, config, author_key, everything=full)
        )
        if not same_forum:
            check_changes(changes, config.source.max_removed_share)
        replies = stack.enter_context(
            scan_replies(source, store, config, author_key, everything=full)
        )
        if not same_forum:
            replies.check(changes.removed, config.source.max_removed_share)
        size = changes.visible
        watch.lap("read")

        store.migrate()
        with store.writing() as db:
            metadata.save(db, forum=forum, model=model.name, author_key=author_key, inference=None)
            metadata.save(db, named_threshold=spec.threshold, named_precision=spec.precision)
            metadata.save(db, excluded_categories=changes.excluded_categories)
            if full:
                metadata.save(db, full="asked")
            run.start(db)
        run.hold(ingest(store, cache, executor, changes))
        changes.row_hashes = None  # saved by now, and large
        run.hold(ingest_replies(store, executor, source, replies, changes.left_out))
        sheets = Summary()
        read_sheets(store, config, sheets)
        verdict_log = store.load_verdicts()
        if inputs != (inputs := inputs_digest(name, config, previous, verdict_log.reviewed())):
            inference = None
        watch.lap("clean")

        if not inference or has_work(store):
            loaded = stages()
            watch.lap("load")
            inference = loaded.run(
                store,
                cache,
                executor,
                verdict_log,
                forum_size=size,
                threshold=spec.threshold,
                full=full,
                lap=watch.lap,
            )

        with store.writing() as db:
            threshold, clusters, flagged = publish(
                db,
                inference.model,
                spec,
                previous,
                verdict_log,
                forum_size=size,
                closures=changes.recorded_duplicates,
            )
            summary = Summary(
                questions=size,
                new=changes.new,
                changed=changes.changed,
                removed=len(changes.removed),
                encoded=inference.texts,
                pairs_scored=inference.pairs_scored,
                flagged=flagged,
                clusters=clusters,
                model=model.name,
                threshold=threshold.value,
                precision=threshold.precision,
                device=inference.model.device,
                arithmetic=inference.arithmetic,
                seconds=watch.lap("publish"),
                stages=watch.laps,
                learning=inference.learning,
                warnings=[
                    *changes.warnings,
                    *inference.warnings,
                    *threshold.warnings,
                    *sheets.warnings,
                ],
                imported=sheets.imported,
            )
            metadata.save(db, inference=inference.to_metadata(inputs))
            run.finish(db, summary)
        if config.review.folder:
            deliver(store, config, summary)
            with store.writing() as db:
                run.finish(db, summary)
    return summary


def _load_model(name: str, config: Config, previous: Metadata) -> "InferenceStages":
    from dedup.job.inference import InferenceStages

    return InferenceStages(name, config, previous)


class _Stopwatch:
    def __init__(self) -> None:
        self._started = self._last = time.perf_counter()
        self.laps = dict.fromkeys(STAGES, 0.0)

    def lap(self, stage: str) -> float:
        """Note that the stage has ended, and return the seconds so far."""
        began, self._last = self._last, time.perf_counter()
        self.laps[stage] = round(self.laps.get(stage, 0) + self._last - began, 2)
        return round(self._last - self._started, 1)
