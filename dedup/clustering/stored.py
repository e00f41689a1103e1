"""What verdicts make of a store's pairs: its clusters, and the queue that is left to review."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from dedup.clustering.duplicates import (
    Members,
    connected_components,
    form_groups,
    number_groups,
    undecided,
)
from dedup.records import Pair, Verdicts
from dedup.store import results, views

QUESTIONS_PER_BATCH = 20_000


def queue(db: sa.Connection, binding: Verdicts, threshold: float) -> list[Pair]:
    """Return the flagged pairs that await a verdict."""
    return undecided(views.ranked_pairs(db, threshold), binding)


def queue_length(db: sa.Connection, binding: Verdicts, threshold: float) -> int:
    """Count the queue. Only the pairs that a verdict may have settled are read."""
    if views.removed_ids(db):
        return len(queue(db, binding, threshold))
    judged = set(results.flagged(db, threshold, {end for link in binding for end in link}))
    return results.count_flagged(db, threshold) - len(judged) + len(undecided(judged, binding))


def update_clusters(
    db: sa.Connection, binding: Verdicts, threshold: float, changed: set[str] | None
) -> int:
    """Cluster the published pairs under these verdicts, and return the number of clusters.

    Given both ends of every pair and verdict that has changed, it redoes only their components.
    """
    confirmed = [link for link, is_duplicate in binding.items() if is_duplicate]
    if changed is None:
        flagged = (pair[:2] for pair in results.flagged(db, threshold))
        component, before = connected_components([*confirmed, *flagged]), results.load_clusters(db)
    else:
        start = changed.union(*(old.members for old in results.load_clusters(db, changed).values()))
        component = dict.fromkeys(_connected(db, start, confirmed, threshold), "")
        before = results.load_clusters(db, component)
    groups = sorted(_groups(db, component, binding, threshold), key=min)
    precedence = results.precedence(db, (member for group in groups for member in group))
    after = number_groups(groups, before, precedence, results.last_cluster_id(db))
    results.replace_clusters(db, before, after)
    return results.count_clusters(db)


def _connected(
    db: sa.Connection, start: set[str], confirmed: Iterable[tuple[str, str]], threshold: float
) -> set[str]:
    """Return these questions, and all that flagged or confirmed pairs connect them to."""
    neighbours = defaultdict(list)
    for one, other in confirmed:
        neighbours[one].append(other)
        neighbours[other].append(one)
    frontier, reached = start, set(start)
    while frontier:
        links = [pair[:2] for pair in results.flagged(db, threshold, frontier)]
        links += [(one, other) for one in frontier for other in neighbours.get(one, ())]
        frontier = {end for link in links for end in link} - reached
        reached |= frontier
    return reached


def _groups(
    db: sa.Connection, component: dict[str, str], binding: Verdicts, threshold: float
) -> Iterator[Members]:
    """Cluster whole components, a few at a time, so that their pairs fit in memory."""
    batch_of, filled = {}, 0
    for name, size in Counter(component.values()).items():
        batch_of[name], filled = filled // QUESTIONS_PER_BATCH, filled + size
    ids: dict[int, list[str]] = defaultdict(list)
    judged: dict[int, Verdicts] = defaultdict(dict)
    for question, name in component.items():
        ids[batch_of[name]].append(question)
    for link, is_duplicate in binding.items():
        if link.first_id in component and link.second_id in component:
            judged[batch_of[component[link.first_id]]][link] = is_duplicate
    for batch, members in ids.items():
        pairs = list(results.pairs_from(db, members))
        yield from form_groups(pairs, judged[batch], threshold)
