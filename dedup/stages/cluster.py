"""Bring the stored clusters up to date."""

import sqlalchemy as sa

from dedup.clusters import form_groups, number_groups
from dedup.store import memory, results, verdicts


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
