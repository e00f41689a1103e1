"""Pairs and verdicts to clusters. Pure functions: the order of their input changes nothing."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count

from dedup.records import IDENTICAL, Cluster, Link, Pair, Verdicts

Members = dict[str, float]

SATURATED = 10  # a question with this many flagged pairs may have had no candidates to spare
MIN_EDGES = 6  # for each member, between saturated groups
MEMBERS_PER_EDGE = 25  # a larger group needs more, or it would absorb all that lies near it
MIN_CROWDED = 500  # questions on one topic; average linkage can join fewer by itself


class _UnionFind:
    """Disjoint sets of questions, with a cannot-link constraint for each rejected pair."""

    def __init__(self, verdicts: Verdicts) -> None:
        self._parent: dict[str, str] = {}
        self._cannot_link: dict[str, set[str]] = defaultdict(set)
        for (one, other), is_duplicate in verdicts.items():
            if not is_duplicate:
                self._cannot_link[one].add(other)
                self._cannot_link[other].add(one)

    def find(self, question: str) -> str:
        while (parent := self._parent.get(question, question)) != question:
            grandparent = self._parent.get(parent, parent)
            self._parent[question], question = grandparent, grandparent
        return question

    def join(self, one: str, other: str) -> bool:
        """Put `other`'s group into `one`'s, unless a verdict forbids it."""
        kept, absorbed = self.find(one), self.find(other)
        if kept == absorbed or any(
            self.find(rejected) == kept for rejected in self._cannot_link.get(absorbed, ())
        ):
            return False
        self._parent[absorbed] = kept
        if absorbed in self._cannot_link:
            self._cannot_link[kept] |= self._cannot_link.pop(absorbed)
        return True


def connected_components(links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Map each end of a link to a name that its whole connected component shares."""
    groups, ends = _UnionFind({}), set()
    for one, other in links:
        groups.join(one, other)
        ends |= {one, other}
    return {end: groups.find(end) for end in ends}


def undecided(pairs: Iterable[Pair], verdicts: Verdicts) -> list[Pair]:
    """Return the pairs on which the verdicts say nothing, even by implication.

    Confirmed pairs make groups of one question. Within a group, and between two groups that a
    rejection parts, there is nothing left to ask. Between any other two, the first pair is enough.
    """
    group = connected_components(link for link, is_duplicate in verdicts.items() if is_duplicate)

    def between_groups(one: str, other: str) -> Link:
        return Link.between(group.get(one, one), group.get(other, other))

    settled = {between_groups(*link) for link in verdicts}
    first: dict[Link, Pair] = {}
    for pair in pairs:
        first.setdefault(between_groups(*pair[:2]), pair)
    return [pair for link, pair in first.items() if link not in settled]


def form_groups(pairs: Sequence[Pair], verdicts: Verdicts, threshold: float) -> list[Members]:
    """Groups of two or more questions, with each member's strongest edge to another.

    Confirmed pairs join first, then identical texts. After that, two groups merge while the mean
    score over all pairs between them reaches the threshold, a pair that is not stored counting as
    zero. So a post must resemble a group as a whole, and a chain of look-alikes falls apart.

    On a popular topic, though, candidate lists are saturated and pairs go missing. There it
    is enough that each member of the smaller group has a few strong edges to the larger. Where
    a question was asked thousands of times, that still leaves parts, which `_join_crowds` joins.

    No group extends beyond a connected component of the flagged and confirmed pairs, so each
    component can be clustered without the rest.
    """
    confirmed = sorted(link for link, is_duplicate in verdicts.items() if is_duplicate)
    flagged = (pair[:2] for pair in pairs if pair.score >= threshold)
    component = connected_components(chain(confirmed, flagged))
    edges: dict[Link, float] = {}
    for question, original, score in pairs:
        if question in component and component[question] == component.get(original):
            link = Link.between(question, original)
            edges[link] = max(score, edges.get(link, 0))
    identical = sorted(link for link, score in edges.items() if score >= IDENTICAL)

    groups, copies = _UnionFind(verdicts), _UnionFind({})
    for link in confirmed + identical:
        groups.join(*link)
    for one, other in identical:
        if groups.find(one) == groups.find(other):
            copies.join(one, other)
    edges |= dict.fromkeys(confirmed, IDENTICAL)
    own_pairs = Counter(question for question, _, score in pairs if score >= threshold)
    saturated = [question for question, number in own_pairs.items() if number >= SATURATED]
    _average_linkage(groups, copies, edges, saturated, threshold)
    _join_crowds(groups, [link for link, score in edges.items() if score >= threshold], saturated)

    found: dict[str, Members] = defaultdict(dict)
    for (one, other), score in edges.items():
        if (group := groups.find(one)) == groups.find(other):
            for member in (one, other):
                found[group][member] = max(score, found[group].get(member, 0))
    return sorted(found.values(), key=min)


def _average_linkage(
    groups: _UnionFind,
    copies: _UnionFind,
    edges: Mapping[Link, float],
    saturated: Iterable[str],
    threshold: float,
) -> None:
    """Average linkage, the most similar first. Copies of one text count once."""
    between_texts: dict[Link, float] = {}
    for (one, other), score in edges.items():
        link = Link.between(copies.find(one), copies.find(other))
        between_texts[link] = max(score, between_texts.get(link, 0))
    sizes = Counter(map(groups.find, {text for link in between_texts for text in link}))
    saturated_counts = Counter(map(groups.find, saturated))
    totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for link, score in sorted(between_texts.items()):
        one, other = map(groups.find, link)
        if one != other:
            totals[one][other] = totals[other][one] = totals[one][other] + score

    def linkage(one: str, other: str) -> float:
        smaller, larger = sorted((sizes[one], sizes[other]))
        saturation = min(1, (saturated_counts[one] + saturated_counts[other]) / (smaller + larger))
        for_each_member = totals[one].get(other, 0) / smaller
        enough = min(larger, max(MIN_EDGES, larger / MEMBERS_PER_EDGE))
        return for_each_member * (saturation / enough + (1 - saturation) / larger)

    def push(one: str, other: str) -> None:
        if (mean := linkage(one, other)) >= threshold:
            heapq.heappush(heap, (-mean, *Link.between(one, other)))

    heap: list[tuple[float, str, str]] = []
    for one in totals:
        for other in totals[one]:
            if one < other:
                push(one, other)
    while heap:
        negated, *both = heapq.heappop(heap)
        absorbed, kept = sorted(both, key=sizes.__getitem__)
        if linkage(kept, absorbed) != -negated:  # one side has merged since
            push(kept, absorbed)
            continue
        if not groups.join(kept, absorbed):  # a verdict stands between them
            continue
        sizes[kept] += sizes[absorbed]
        saturated_counts[kept] += saturated_counts[absorbed]
        for other, total in totals.pop(absorbed).items():
            del totals[other][absorbed]
            if other != kept:
                totals[kept][other] = totals[other][kept] = totals[kept][other] + total
                push(kept, other)


def _join_crowds(groups: _UnionFind, flagged: Sequence[Link], saturated: Sequence[str]) -> None:
    """Join the crowds, or groups of mostly saturated questions, that are parts of one topic.

    Once a wording has been used often enough, its posts are each other's only candidates, and
    just the oldest have pairs with other wordings. Those few pairs join two crowds if a third is
    paired with both. The parts of a topic that drifts lie in a row, and so stay apart.
    """
    if len(saturated) < MIN_CROWDED:
        return
    sizes = Counter(map(groups.find, set(chain.from_iterable(flagged))))
    counts = Counter(map(groups.find, saturated))
    crowds = {name for name, size in sizes.items() if counts[name] >= max(SATURATED, size / 2)}
    neighbours: dict[str, set[str]] = defaultdict(set)
    for link in flagged:
        one, other = map(groups.find, link)
        if one != other and one in crowds and other in crowds:
            neighbours[one].add(other)
            neighbours[other].add(one)
    links = sorted(
        (one, other)
        for one, near in neighbours.items()
        for other in near
        if one < other and near & neighbours[other]
    )
    topics, totals = connected_components(links), Counter[str]()
    for name, topic in topics.items():
        totals[topic] += sizes[name]
    for one, other in links:
        if totals[topics[one]] >= MIN_CROWDED:
            groups.join(one, other)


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
    group_of = {member: number for number, group in enumerate(groups) for member in group}
    claims = []
    for cluster in before.values():
        parts = Counter(group_of[member] for member in cluster.members if member in group_of)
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
    groups, neighbours = _UnionFind({}), defaultdict(list)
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
