"""Make a run's pairs public, choose the threshold, and cluster them, all in one transaction."""

import sqlalchemy as sa

from dedup.clustering.stored import queue_length, update_clusters
from dedup.job.context import Job
from dedup.job.threshold import ThresholdSpec, choose_threshold
from dedup.review.advice import advise
from dedup.store import metadata, questions, results, verdicts, views
from dedup.store.verdicts import VerdictLog

INCREMENTAL_SHARE = 0.2  # of the forum; after more changes, clustering all of it is as quick


def publish(job: Job) -> None:
    summary, log = job.summary, job.verdicts
    with job.store.writing() as db:
        previous = metadata.load(db)
        unpublished = questions.count(db, *questions.UNPUBLISHED)
        is_incremental = unpublished <= INCREMENTAL_SHARE * summary.questions
        changed = _about_to_change(db, log, previous.threshold) if is_incremental else set()
        has_authors = views.has_authors(db)
        if unpublished:
            results.publish_pairs(db)

        spec = ThresholdSpec(previous.named_threshold, previous.named_precision)
        threshold, summary.precision, warnings = choose_threshold(db, job.models.info, spec, log)
        metadata.save(db, threshold=threshold, has_authors=has_authors, full=None)

        is_incremental &= threshold == previous.threshold
        binding = verdicts.binding(db, log)
        summary.clusters = update_clusters(
            db, binding, threshold, changed if is_incremental else None
        )
        summary.threshold, summary.flagged = threshold, queue_length(db, binding, threshold)
        summary.advice = advise(db, log, threshold, summary.flagged)
        summary.warnings += warnings
        summary.seconds, summary.stages = job.watch.lap("publish"), job.watch.laps
        job.log.finish(db, summary)


def _about_to_change(db: sa.Connection, log: VerdictLog, threshold: float) -> set[str]:
    """Return the unpublished questions, and those that their old pairs and verdicts link to."""
    changed = set(questions.ids(db, *questions.UNPUBLISHED))
    links = [pair[:2] for pair in results.flagged(db, threshold, changed)]
    links += [link for link in log.in_force() if not changed.isdisjoint(link)]
    return changed.union(*links)
