"""Pairs and clusters. Readers see them change only when a run publishes, in one transaction."""

from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from dedup.records import Cluster, Pair, age_order
from dedup.store import bulk
from dedup.store.questions import advance
from dedup.store.tables import State, clusters, members, pairs, pending_pairs, questions


def stage(db: sa.Connection, reaches: Mapping[str, float | None], found: Iterable[Pair]) -> None:
    """Keep the outcome of matching some questions until the run publishes it."""
    bulk.delete(db, pending_pairs.c.question_id, reaches)
    bulk.insert(db, pending_pairs, (pair._asdict() for pair in found))
    scored = questions.update().where(questions.c.id == sa.bindparam("key"))
    rows = [{"key": key, "reach": reach} for key, reach in reaches.items()]
    bulk.execute(db, scored.values(state=State.SCORED), rows)


def publish_pairs(db: sa.Connection) -> None:
    """Replace the pairs of every question that was matched, and forget the removed questions."""

    def ids(*states: State) -> sa.Select[str]:
        return sa.select(questions.c.id).where(questions.c.state.in_(states))

    db.execute(pairs.delete().where(pairs.c.question_id.in_(ids(State.SCORED, State.REMOVED))))
    ready = pending_pairs.select().where(pending_pairs.c.question_id.in_(ids(State.SCORED)))
    db.execute(pairs.insert().from_select(pairs.c.keys(), ready))
    db.execute(pending_pairs.delete())
    db.execute(questions.delete().where(questions.c.state == State.REMOVED))
    advance(db, State.SCORED, State.PUBLISHED)


def load_pairs(db: sa.Connection) -> list[Pair]:
    return [Pair(*row) for row in bulk.stream(db, pairs.select())]


def precedence(db: sa.Connection, ids: Iterable[str]) -> dict[str, int]:
    """Each question's place in line to be canonical: answered, then best-voted, then oldest."""
    query = sa.select(*questions.c["id", "answered", "votes", "created_at"])
    rows = sorted(
        bulk.select(db, query, questions.c.id, ids),
        key=lambda row: (not row.answered, -row.votes, age_order(row.id, row.created_at)),
    )
    return {row.id: place for place, row in enumerate(rows)}


def load_clusters(db: sa.Connection) -> dict[int, Cluster]:
    found = {row.id: Cluster(row.id, row.canonical_id, {}) for row in db.execute(clusters.select())}
    for row in bulk.stream(db, members.select()):
        if row.cluster_id in found:
            found[row.cluster_id].members[row.question_id] = row.score
    return found


def replace_clusters(
    db: sa.Connection, before: Mapping[int, Cluster], after: Mapping[int, Cluster]
) -> None:
    """Write only the clusters that differ."""
    outdated = [number for number, cluster in before.items() if after.get(number) != cluster]
    bulk.delete(db, members.c.cluster_id, outdated)
    bulk.delete(db, clusters.c.id, outdated)
    changed = [cluster for number, cluster in after.items() if before.get(number) != cluster]
    heads = ({"id": c.id, "canonical_id": c.canonical_id, "size": len(c.members)} for c in changed)
    bulk.insert(db, clusters, heads)
    rows = (
        {"cluster_id": cluster.id, "question_id": member, "score": score}
        for cluster in changed
        for member, score in cluster.members.items()
    )
    bulk.insert(db, members, rows)
