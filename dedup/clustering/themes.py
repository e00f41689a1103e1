"""Themes: groups of questions that one page could answer. These functions read no store.

A theme is wider than a cluster of duplicates, since its askers may share an answer and no wording.
"""

import heapq
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from scipy import sparse, special

from dedup.io.batches import sliced
from dedup.text.boilerplate import bare_title
from dedup.text.tfidf import terms

Trend = Literal["growing", "steady", "fading"]

MIN_LINKAGE = 0.55
LINK_WEIGHT = 0.45  # of the links between two groups, beside the similarity of their texts
# A pointer is the strongest link, and no sum of links counts for more. It falls just short of
# MIN_LINKAGE by itself, or all who were sent to the forum's rules would make one theme.
POINTER = 1.15
# The weights of verdicts. No sum of other links comes near the first, nor of those near the second.
CONFIRMED, REJECTED = 1e6, -1e15
LINKS_PER_BATCH, SAMPLE_SIZE = 20_000, 1000

MIN_RECENT = 3  # questions, for a theme to count as growing
SIGNIFICANCE = 0.05
MIN_POINTERS = 5  # to a topic, for its title to be the label
LABEL_LENGTHS = range(20, 91)  # characters

MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
NUMBERING = re.compile(rf"(?:\d+(?:st|nd|rd|th)?|\b(?:{MONTHS})[a-z]*\b|\W)+")
ANNOUNCING = re.compile(
    r"\b(?:released|announc\w+|release (?:notes|candidate)|changelog|newsletter|webinar|meetup"
    r"|(?:is|now) (?:out|available)\W*$|\d (?:\w+ )?release\W*$|(?:week|month)ly (?:\w+ )?"
    r"(?:meeting|call|hangout|thread|update|digest|roundup))"
)
ASKING = re.compile(
    r"[?\uff1f\u061f]|\b(?:how|why|when|not|\w+n['\u2019]t|(?:ca|do|does|wo)nt|cannot|unable|error"
    r"|fail\w*|crash\w*|problems?|issues?|bugs?|broken?|help|stuck)\b"
)


def group_questions(vectors: np.ndarray, links: sparse.csr_array) -> list[list[int]]:
    """Return the groups of two or more rows, by average linkage. `vectors` is overwritten.

    `vectors` have unit length. `links` is symmetric, and says how strongly two
    questions are tied by a pointer, a suggestion or their duplicate score.

    The linkage of two groups is the mean cosine over all pairs between them, plus the weight of
    their links for each member of the smaller one. So a question must resemble a theme as a whole,
    which breaks chains, but needs less resemblance if helpers sent its asker to that theme.
    """
    # Models differ in how alike they find any two posts, so cosines are measured from that level.
    chance = _typical_cosine(vectors)
    means, sizes = vectors, np.ones(len(vectors), np.int64)
    group_of = np.arange(len(vectors))
    members: dict[int, list[int]] = {}
    merged_links: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    heap: list[tuple[float, int, int, int]] = []

    def offer(these: np.ndarray, those: np.ndarray, weights: np.ndarray) -> None:
        cosines = np.vecdot(means[these].astype(np.float32), means[those].astype(np.float32))
        tied = np.minimum(weights / np.minimum(sizes[these], sizes[those]), POINTER)
        linkages = (cosines - chance) / (1 - chance) + LINK_WEIGHT * tied
        linkages[weights > CONFIRMED / 2] = np.inf
        rows = np.c_[np.broadcast_to(these, those.shape), those, sizes[these] + sizes[those]]
        is_close = linkages >= MIN_LINKAGE
        for linkage, row in zip(linkages[is_close].tolist(), rows[is_close].tolist(), strict=True):
            heapq.heappush(heap, (-linkage, *row))

    def take_links(group: int) -> tuple[np.ndarray, np.ndarray]:
        own = slice(*links.indptr[group : group + 2])
        return merged_links.pop(group, None) or (links.indices[own], links.data[own])

    first = sparse.triu(links).tocoo()
    for some in sliced(np.arange(first.nnz), LINKS_PER_BATCH):
        offer(first.row[some], first.col[some], first.data[some])
    while heap:
        _, one, other, size = heapq.heappop(heap)
        if group_of[one] != one or group_of[other] != other or sizes[one] + sizes[other] != size:
            continue  # one side has merged since, and was offered again then
        absorbed, kept = both = sorted((one, other), key=sizes.__getitem__)
        means[kept] = sizes[both] @ means[both].astype(np.float32) / size
        moved, sizes[kept] = members.pop(absorbed, [absorbed]), size
        members.setdefault(kept, [kept]).extend(moved)
        group_of[moved] = kept
        ends, weights = map(np.concatenate, zip(*map(take_links, both), strict=True))
        is_outside = group_of[ends] != kept
        neighbours, places = np.unique(group_of[ends[is_outside]], return_inverse=True)
        merged_links[kept] = neighbours, np.bincount(places, weights[is_outside], len(neighbours))
        offer(np.array([kept]), *merged_links[kept])
    return sorted(map(sorted, members.values()))


def _typical_cosine(vectors: np.ndarray) -> float:
    """Return the median cosine of two rows, which is short of 1 even if all are the same."""
    sample = vectors[:: len(vectors) // SAMPLE_SIZE + 1].astype(np.float32)
    return min(float(np.median((sample @ sample.T)[np.triu_indices(len(sample), 1)])), 0.9)


def is_series(titles: Sequence[str], bodies: Sequence[str], authors: int) -> bool:
    """Return whether half of the posts announce something, and do not ask.

    An announcement says so in its title, or has another's title but for its numbers and dates.
    The second is also true of many people's questions about an error code or a version, so among
    many `authors` the bodies are read too.
    """
    titles = [bare_title(title).casefold() for title in titles]
    stems = {title: NUMBERING.sub(" ", title).strip() for title in titles}
    numbered = Counter(stems[title] for title in stems if any(map(str.isdigit, title)))

    def announces(title: str, body: str) -> bool:
        body_asks = 2 * authors > len(titles) and ASKING.search(body.casefold())
        is_numbered = numbered[stems[title]] > 1 and not body_asks
        return not ASKING.search(title) and bool(is_numbered or ANNOUNCING.search(title))

    return 2 * sum(map(announces, titles, bodies)) >= len(titles)


def choose_label(titles: Sequence[str], answer_title: str = "", times_pointed_to: int = 0) -> str:
    """Return the title whose words are most typical of them all, preferring a whole question.

    If many askers were sent to the answer, they may share no words, and its title says more.
    """
    if answer_title and times_pointed_to >= max(MIN_POINTERS, len(titles) / 3):
        return bare_title(answer_title)
    words = {title: set(terms(title)) for title in map(bare_title, titles)}
    counts = Counter(word for own in words.values() for word in own)

    def merit(title: str) -> float:
        shared = sum(counts[word] - 1 for word in words[title]) / len(words)
        typicality = shared / (len(words[title]) + 4) + 0.01
        is_readable = len(title) in LABEL_LENGTHS and not title.isupper()
        return typicality * (1 + is_readable) * (1.2 if ASKING.search(title.casefold()) else 1)

    return max(words, key=merit)


def choose_answer(support: Mapping[str, float], answered: Mapping[str, bool]) -> str:
    """Return the answered member to which the others have the strongest links."""
    return max(support, key=lambda member: (answered[member], support[member]))


def trend(recent: int, total: int, forum_share: float) -> Trend:
    """Compare a theme's recent questions with the share of the whole forum that is recent.

    A difference counts only if a binomial test makes chance unlikely.
    """
    if recent >= MIN_RECENT and special.bdtrc(recent - 1, total, forum_share) < SIGNIFICANCE:
        return "growing"
    return "fading" if special.bdtr(recent, total, forum_share) < SIGNIFICANCE else "steady"
