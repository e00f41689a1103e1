"""Pairs and verdicts to clusters. Pure functions: the order of their input changes nothing."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain, count

from dedup.records import IDENTICAL, Cluster, Link, Pair, Verdicts

Members = dict[str, float]

CROWDED = 10  # a question with so many pairs had no room for more
ENOUGH_TIES = 3  # for each member, between crowded groups
MEMBERS_PER_TIE = 25  # a larger group wants more, or it would swallow all that lies near it


class _Groups:
    """Disjoint groups of questions, each known by one member, that keep rejected pairs apart."""

    def __init__(self, verdicts: Verdicts) -> None:
        self._parent: dict[str, str] = {}
        self._apart: dict[str, set[str]] = defaultdict(set)
        for (one, other), is_duplicate in verdicts.items():
            if not is_duplicate:
                self._apart[one].add(other)
                self._apart[other].add(one)

    def find(self, question: str) -> str:
        while (parent := self._parent.get(question, question)) != question:
            grandparent = self._parent.get(parent, parent)
            self._parent[question], question = grandparent, grandparent
        return question

    def join(self, one: str, other: str) -> bool:
        """Put `other`'s group into `one`'s, unless a verdict forbids it."""
        kept, absorbed = self.find(one), self.find(other)
        if kept == absorbed or any(self.find(foe) == kept for foe in self._apart.get(absorbed, ())):
            return False
        self._parent[absorbed] = kept
        if absorbed in self._apart:
            self._apart[kept] |= self._apart.pop(absorbed)
        return True


def connected(links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each end of a link, one name that it shares with all that links join it to."""
    groups, ends = _Groups({}), set()
    for one, other in links:
        groups.join(one, other)
        ends |= {one, other}
    return {end: groups.find(end) for end in ends}


def undecided(pairs: Iterable[Pair], verdicts: Verdicts) -> list[Pair]:
    """The pairs on which the verdicts say nothing, even by implication.

    Confirmed pairs make groups of one question. Within a group, and between two groups that a
    rejection parts, there is nothing left to ask. Between any other two, the first pair is enough.
    """
    group = connected(link for link, is_duplicate in verdicts.items() if is_duplicate)

    def between_groups(one: str, other: str) -> Link:
        return Link.between(group.get(one, one), group.get(other, other))

    settled = {between_groups(*link) for link in verdicts}
    first: dict[Link, Pair] = {}
    for pair in pairs:
        first.setdefault(between_groups(*pair[:2]), pair)
    return [pair for link, pair in first.items() if link not in settled]


def form_groups(
    pairs: Sequence[Pair], verdicts: Verdicts, threshold: float, among: Container[str] | None = None
) -> list[Members]:
    """Groups of two or more questions, with each member's strongest tie to another.

    Confirmed pairs join first, then identical texts. After that, two groups merge while the mean
    score over all pairs between them reaches the threshold, a pair that is not stored counting as
    zero. So a post must resemble a group as a whole, and a chain of look-alikes falls apart.

    On a crowded topic, though, a pair is missing for want of room among the candidates. There it
    is enough that each member of the smaller group has a few strong ties to the larger.

    No group reaches beyond a region: the questions that flagged and confirmed pairs connect. So
    each region can be clustered without the rest. An original that is not `among` those given
    joins no group.
    """
    confirmed = sorted(link for link, is_duplicate in verdicts.items() if is_duplicate)
    flagged = (pair[:2] for pair in pairs if pair.score >= threshold)
    allowed = (link for link in flagged if among is None or link[1] in among)
    region = connected(chain(confirmed, allowed))
    ties: dict[Link, float] = {}
    for question, original, score in pairs:
        if question in region and region[question] == region.get(original):
            link = Link.between(question, original)
            ties[link] = max(score, ties.get(link, 0))
    identical = sorted(link for link, score in ties.items() if score >= IDENTICAL)

    groups, copies = _Groups(verdicts), _Groups({})
    for link in confirmed + identical:
        groups.join(*link)
    for one, other in identical:
        if groups.find(one) == groups.find(other):
            copies.join(one, other)
    ties |= dict.fromkeys(confirmed, IDENTICAL)
    own_pairs = Counter(question for question, _, _ in pairs if question in region)
    crowded = [question for question, number in own_pairs.items() if number >= CROWDED]
    _merge_alike(groups, copies, ties, crowded, threshold)

    found: dict[str, Members] = defaultdict(dict)
    for (one, other), score in ties.items():
        if (group := groups.find(one)) == groups.find(other):
            for member in (one, other):
                found[group][member] = max(score, found[group].get(member, 0))
    return sorted(found.values(), key=min)


def _merge_alike(
    groups: _Groups,
    copies: _Groups,
    ties: Mapping[Link, float],
    crowded: Iterable[str],
    threshold: float,
) -> None:
    """Average linkage, the most alike first. Copies of one text count once."""
    between_texts: dict[Link, float] = {}
    for (one, other), score in ties.items():
        link = Link.between(copies.find(one), copies.find(other))
        between_texts[link] = max(score, between_texts.get(link, 0))
    sizes = Counter(map(groups.find, {text for link in between_texts for text in link}))
    crowds = Counter(map(groups.find, crowded))
    totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for link, score in sorted(between_texts.items()):
        one, other = map(groups.find, link)
        if one != other:
            totals[one][other] = totals[other][one] = totals[one][other] + score

    def likeness(one: str, other: str) -> float:
        smaller, larger = sorted((sizes[one], sizes[other]))
        crowding = min(1, (crowds[one] + crowds[other]) / (smaller + larger))
        for_each_member = totals[one].get(other, 0) / smaller
        enough = min(larger, max(ENOUGH_TIES, larger / MEMBERS_PER_TIE))
        return for_each_member * (crowding / enough + (1 - crowding) / larger)

    def offer(one: str, other: str) -> None:
        if (mean := likeness(one, other)) >= threshold:
            heapq.heappush(offers, (-mean, *Link.between(one, other)))

    offers: list[tuple[float, str, str]] = []
    for one in totals:
        for other in totals[one]:
            if one < other:
                offer(one, other)
    while offers:
        negated, *both = heapq.heappop(offers)
        absorbed, kept = sorted(both, key=sizes.__getitem__)
        if likeness(kept, absorbed) != -negated:  # one side has merged since
            offer(kept, absorbed)
            continue
        if not groups.join(kept, absorbed):  # a verdict stands between them
            continue
        sizes[kept] += sizes[absorbed]
        crowds[kept] += crowds[absorbed]
        for other, total in totals.pop(absorbed).items():
            del totals[other][absorbed]
            if other != kept:
                totals[kept][other] = totals[other][kept] = totals[kept][other] + total
                offer(kept, other)


def number_groups(
    groups: Sequence[Members],
    before: Mapping[int, Cluster],
    precedence: Mapping[str, int],
    last_id: int,
) -> dict[int, Cluster]:
    """Give each group a canonical question and a lasting id. No id is ever used twice.

    A group that holds all that is left of earlier clusters takes the oldest of their ids. The id
    of a cluster that split goes to its largest part.
    """
    homes = {member: number for number, group in enumerate(groups) for member in group}
    claims = []
    for cluster in before.values():
        parts = Counter(homes[member] for member in cluster.members if member in homes)
        for group, size in parts.items():
            is_whole = len(parts) == 1 and size > 1
            has_canonical = cluster.canonical_id in groups[group]
            rank = (0, 0, 0) if is_whole else (1, -size, not has_canonical)
            claims.append((rank, cluster.id, group))
    ids: dict[int, int] = {}
    taken = set()
    for _, cluster_id, group in sorted(claims):
        if group not in ids and cluster_id not in taken:
            ids[group] = cluster_id
            taken.add(cluster_id)

    canonical = [min(group, key=precedence.__getitem__) for group in groups]
    unused = count(last_id + 1)
    for group in sorted(range(len(groups)), key=lambda group: precedence[canonical[group]]):
        if group not in ids:
            ids[group] = next(unused)
    return {ids[n]: Cluster(ids[n], canonical[n], members) for n, members in enumerate(groups)}


def contradictions(verdicts: Verdicts) -> list[list[str]]:
    """For each rejected pair that confirmed pairs join, the shortest chain between its ends."""
    groups, neighbours = _Groups({}), defaultdict(list)
    for one, other in sorted(link for link in verdicts if verdicts[link]):
        groups.join(one, other)
        neighbours[one].append(other)
        neighbours[other].append(one)

    chains = []
    for start, end in sorted(link for link in verdicts if not verdicts[link]):
        if groups.find(start) == groups.find(end):
            paths, frontier = {start: [start]}, deque([start])
            while end not in paths:
                here = frontier.popleft()
                for step in neighbours[here]:
                    if step not in paths:
                        paths[step] = [*paths[here], step]
                        frontier.append(step)
            chains.append(paths[end])
    return chains
