"""Make a run's pairs public and cluster them. The caller holds one transaction around it all."""

import sqlalchemy as sa

from dedup.models import Model
from dedup.records import Summary
from dedup.stages.cluster import update_clusters
from dedup.stages.scan import Changes
from dedup.stages.threshold import settle_threshold
from dedup.store import encodings, memory, questions, results, verdicts, views
from dedup.store.tables import State


def publish(
    db: sa.Connection, changes: Changes, model: Model, aim: memory.Aim, summary: Summary
) -> None:
    if questions.count(db, State.SCORED, State.REMOVED):
        results.publish_pairs(db)
        encodings.delete_unused(db)
    if changes.recorded_duplicates is not None:
        verdicts.follow_source(db, changes.recorded_duplicates, changes.visible)
    settle_threshold(db, model, aim, summary)
    memory.remember(db, threshold=summary.threshold, full=None)
    summary.clusters = update_clusters(db)
    summary.flagged = len(views.queue(db, summary.threshold))
