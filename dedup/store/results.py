"""Pairs and clusters. Readers see them change only when a run publishes, in one transaction."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain

import sqlalchemy as sa

from dedup.records import Cluster, Pair, age_order
from dedup.store import bulk, features, metadata, replies, suggestions
from dedup.store.questions import advance
from dedup.store.schema import State, clusters, members, pairs, pending_pairs, questions


def save_pending(
    db: sa.Connection,
    reach: Mapping[str, float],
    found: Iterable[tuple[str, str, float]],
) -> None:
    """Keep the outcome of matching some questions until the run publishes it."""
    bulk.delete(db, pending_pairs.c.question_id, reach)
    bulk.insert(db, pending_pairs, found)
    bulk.update_each(db, questions.c.reach, reach, state=State.SCORED.value)


def publish_pairs(db: sa.Connection) -> None:
    """Replace the pairs of every question that was matched, and forget the removed questions."""

    def ids(*states: State) -> sa.Select[str]:
        return sa.select(questions.c.id).where(questions.c.state.in_(states))

    is_replaced = pairs.c.question_id.in_(ids(State.SCORED, State.REMOVED))
    is_ready = pending_pairs.c.question_id.in_(ids(State.SCORED))
    db.execute(pairs.delete().where(is_replaced))
    ready = pending_pairs.select().where(is_ready)
    # Building an index is quicker than growing it. On a server it would lock readers out.
    is_rebuilt = db.dialect.name == "sqlite" and db.scalar(sa.select(pairs).limit(1)) is None
    (index,) = pairs.indexes
    if is_rebuilt:
        index.drop(db, checkfirst=True)
    db.execute(pairs.insert().from_select(pairs.c.keys(), ready))
    if is_rebuilt:
        index.create(db)
    db.execute(pending_pairs.delete())
    suggestions.publish(db)
    features.forget_removed(db)
    db.execute(questions.delete().where(questions.c.state == State.REMOVED))
    advance(db, [State.SCORED, State.TOUCHED], State.PUBLISHED)


def pairs_from(db: sa.Connection, ids: Iterable[str]) -> Iterator[Pair]:
    """Return these questions' pairs with older ones."""
    return map(Pair._make, bulk.select(db, pairs.select(), pairs.c.question_id, ids))


def flagged(
    db: sa.Connection, threshold: float, ids: Collection[str] | None = None
) -> Iterator[Pair]:
    """Return the pairs that reach the threshold: all, or those that involve these questions."""
    query = pairs.select().where(pairs.c.score >= threshold)
    if ids is None:
        return map(Pair._make, bulk.stream(db, query))
    found = (bulk.select(db, query, end, ids) for end in pairs.c["question_id", "original_id"])
    return map(Pair._make, chain.from_iterable(found))


def count_flagged(db: sa.Connection, threshold: float) -> int:
    return bulk.count(db, pairs, pairs.c.score >= threshold)


def precedence(db: sa.Connection, ids: Iterable[str]) -> dict[str, int]:
    """Return each question's place in line to be the one that is kept.

    The answered come first, then those that helpers most often pointed to, then those that the
    source marks as solved, then the best-voted, and then the oldest.
    """
    query = sa.select(
        *questions.c["id", "answered", "votes", "created_at"], replies.is_answered.label("replied")
    )
    rows = list(bulk.select(db, query, questions.c.id, ids))
    pointers = replies.times_pointed_to(db, (row.id for row in rows) if replies.exist(db) else ())
    rows.sort(
        key=lambda row: (
            (not row.replied, -pointers[row.id], not row.answered, -row.votes),
            age_order(row.id, row.created_at),
        )
    )
    return {row.id: place for place, row in enumerate(rows)}


def last_cluster_id(db: sa.Connection) -> int:
    """Return the highest cluster id that was ever used, so that none is used twice."""
    return metadata.load(db).last_cluster_id


def count_clusters(db: sa.Connection) -> int:
    return bulk.count(db, clusters)


def load_clusters(db: sa.Connection, ids: Iterable[str] | None = None) -> dict[int, Cluster]:
    """Return all the clusters, or those that hold any of these questions."""
    if ids is None:
        heads, rows = bulk.stream(db, clusters.select()), bulk.stream(db, members.select())
    else:
        memberships = bulk.select(db, sa.select(members.c.cluster_id), members.c.question_id, ids)
        numbers = {row.cluster_id for row in memberships}
        heads = bulk.select(db, clusters.select(), clusters.c.id, numbers)
        rows = bulk.select(db, members.select(), members.c.cluster_id, numbers)
    found = {number: Cluster(number, canonical_id, {}) for number, canonical_id, _ in heads}
    for number, member, score in rows:
        if number in found:
            found[number].members[member] = score
    return found


def replace_clusters(
    db: sa.Connection, before: Mapping[int, Cluster], after: Mapping[int, Cluster]
) -> None:
    """Write only the clusters that differ."""
    outdated = [number for number, cluster in before.items() if after.get(number) != cluster]
    bulk.delete(db, members.c.cluster_id, outdated)
    bulk.delete(db, clusters.c.id, outdated)
    changed = [cluster for number, cluster in after.items() if before.get(number) != cluster]
    bulk.insert(db, clusters, ((c.id, c.canonical_id, len(c.members)) for c in changed))
    bulk.insert(db, members, ((c.id, *member) for c in changed for member in c.members.items()))
    metadata.save(db, last_cluster_id=max([last_cluster_id(db), *after]))
