"""Make a run's pairs public and cluster them. The caller holds one transaction around it all."""

import sqlalchemy as sa

from dedup.models import Model
from dedup.records import Summary
from dedup.stages.cluster import update_clusters
from dedup.stages.scan import Changes
from dedup.stages.threshold import settle_threshold
from dedup.store import memory, questions, results, verdicts, views

FEW_CHANGES = 0.2  # of the forum; after more, clustering all of it is as quick


def publish(
    db: sa.Connection, changes: Changes, model: Model, aim: memory.Aim, summary: Summary
) -> None:
    last_threshold = memory.recall(db).threshold
    unpublished = questions.count(db, *questions.UNPUBLISHED)
    is_local = unpublished <= FEW_CHANGES * summary.questions
    changed = _neighbourhood(db, last_threshold) if is_local else set()
    if unpublished:
        results.publish_pairs(db)
    if changes.recorded_duplicates is not None:
        changed.update(*verdicts.follow_source(db, changes.recorded_duplicates))
    settle_threshold(db, model, aim, summary)
    memory.remember(db, threshold=summary.threshold, full=None)
    is_local &= summary.threshold == last_threshold
    summary.clusters = update_clusters(db, changed if is_local else None)
    summary.flagged = views.queue_length(db, summary.threshold)


def _neighbourhood(db: sa.Connection, threshold: float) -> set[str]:
    """The questions that are about to change, and those that are tied to them until then."""
    changed = set(questions.ids(db, *questions.UNPUBLISHED))
    ties = [pair[:2] for pair in results.flagged(db, threshold, changed)]
    ties += [link for link in verdicts.load(db) if not changed.isdisjoint(link)]
    return changed.union(*ties)
