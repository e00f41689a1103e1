"""Make a run's pairs public and cluster them. The caller holds one transaction around it all."""

import sqlalchemy as sa

from dedup.clusters import form_groups, number_groups
from dedup.records import Summary
from dedup.stages.scan import Changes
from dedup.store import encodings, memory, questions, results, verdicts, views
from dedup.store.tables import State


def publish(db: sa.Connection, changes: Changes, summary: Summary) -> None:
    if questions.count(db, State.SCORED, State.REMOVED):
        results.publish_pairs(db)
        encodings.delete_unused(db)
    if changes.recorded_duplicates is not None:
        verdicts.follow_source(db, changes.recorded_duplicates, changes.visible)
    memory.remember(db, threshold=summary.threshold, full=None)
    summary.clusters = update_clusters(db)
    summary.flagged = len(views.queue(db, summary.threshold))


def update_clusters(db: sa.Connection) -> int:
    """Cluster the published pairs under today's verdicts, and say how many clusters there are."""
    remembered = memory.recall(db)
    pairs, binding = results.load_pairs(db), verdicts.load_binding(db)
    groups = form_groups(pairs, binding, remembered.threshold)
    before = results.load_clusters(db)
    precedence = results.precedence(db, (member for group in groups for member in group))
    after = number_groups(groups, before, precedence, remembered.last_cluster_id)
    results.replace_clusters(db, before, after)
    memory.remember(db, last_cluster_id=max([remembered.last_cluster_id, *after]))
    return len(after)
