"""Bring the stored clusters up to date."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from dedup.clusters import Members, connected, form_groups, number_groups
from dedup.records import Verdicts
from dedup.store import memory, results, verdicts

QUESTIONS_AT_ONCE = 20_000


def update_clusters(db: sa.Connection, changed: set[str] | None = None) -> int:
    """Cluster the published pairs under today's verdicts, and say how many clusters there are.

    Given both ends of every pair and verdict that has changed, it redoes only their regions.
    """
    remembered, binding = memory.recall(db), verdicts.load_binding(db)
    confirmed = [link for link, is_duplicate in binding.items() if is_duplicate]
    if changed is None:
        flagged = (pair[:2] for pair in results.flagged(db, remembered.threshold))
        region, before = connected([*confirmed, *flagged]), results.load_clusters(db)
    else:
        region = connected(_links_around(db, changed, confirmed, remembered.threshold))
        before = results.load_clusters(db, changed | region.keys())
    groups = sorted(_groups(db, region, binding, remembered.threshold), key=min)
    precedence = results.precedence(db, (member for group in groups for member in group))
    after = number_groups(groups, before, precedence, remembered.last_cluster_id)
    results.replace_clusters(db, before, after)
    memory.remember(db, last_cluster_id=max([remembered.last_cluster_id, *after]))
    return results.count_clusters(db)


def _links_around(
    db: sa.Connection, start: set[str], confirmed: Iterable[tuple[str, str]], threshold: float
) -> Iterator[tuple[str, str]]:
    """The flagged and confirmed pairs that can be reached from these questions."""
    partners = defaultdict(list)
    for one, other in confirmed:
        partners[one].append(other)
        partners[other].append(one)
    frontier, reached = start, set(start)
    while frontier:
        links = [pair[:2] for pair in results.flagged(db, threshold, frontier)]
        links += [(one, other) for one in frontier for other in partners.get(one, ())]
        yield from links
        frontier = {end for link in links for end in link} - reached
        reached |= frontier


def _groups(
    db: sa.Connection, region: dict[str, str], binding: Verdicts, threshold: float
) -> Iterator[Members]:
    """Whole regions, a few at a time, so that their pairs fit in memory."""
    lot_of, filled = {}, 0
    for name, size in Counter(region.values()).items():
        lot_of[name], filled = filled // QUESTIONS_AT_ONCE, filled + size
    ids: dict[int, list[str]] = defaultdict(list)
    judged: dict[int, Verdicts] = defaultdict(dict)
    for question, name in region.items():
        ids[lot_of[name]].append(question)
    for link, is_duplicate in binding.items():
        if link.first_id in region:
            judged[lot_of[region[link.first_id]]][link] = is_duplicate
    for lot, members in ids.items():
        yield from form_groups(list(results.pairs_from(db, members)), judged[lot], threshold)
