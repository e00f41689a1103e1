"""The results in the forms that people read, and a snapshot to train or evaluate on.

A question that has left the source stays in the public tables until a run publishes, which a killed
run never does. It is left out of everything here.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Set
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from dedup.records import Cluster, Entry, Link, Pair, Snapshot, age_order
from dedup.store import bulk, encodings, metadata, replies, results, verdicts
from dedup.store.questions import UNPUBLISHED, oldest_first, texts
from dedup.store.questions import ids as ids_in_state
from dedup.store.schema import State, clusters, pairs, questions
from dedup.store.verdicts import VerdictLog
from dedup.text.boilerplate import without_template_lines
from dedup.text.tfidf import CorpusStats

EXCERPT = 300  # characters

asked = sa.func.coalesce(questions.c.created_at, questions.c.first_seen_at)


class Post(NamedTuple):
    id: str
    title: str
    excerpt: str
    created_at: datetime | None
    url: str


class Details(NamedTuple):
    author: str  # a keyed hash, which is only compared and never shown
    category: str
    answered: bool
    closed: bool


def excerpt(body: str) -> str:
    return " ".join(body[:EXCERPT].split()) + "…" * (len(body) > EXCERPT)


def posts(
    db: sa.Connection, ids: Iterable[str], shorten: Callable[[str], str] | None = excerpt
) -> dict[str, Post]:
    """A long body loses the lines of the forum's forms before it is shortened, if it is to be."""
    stats = encodings.load_stats(db) if shorten else None
    common = CorpusStats.from_bytes(stats).boilerplate if stats else frozenset()

    def shown(body: str) -> str:
        if not shorten:
            return body
        return shorten(without_template_lines(body, common) if len(body) > EXCERPT else body)

    query = sa.select(*questions.c["id", "title", "body", "created_at", "url", "state"])
    found = bulk.select(db, query, questions.c.id, sorted(set(ids)))
    return {
        key: Post(key, title, shown(body), created_at, url)
        for key, title, body, created_at, url, state in found
        if state != State.REMOVED
    }


def details(db: sa.Connection, ids: Iterable[str]) -> dict[str, Details]:
    answered = replies.is_answered if replies.exist(db) else questions.c.answered
    query = sa.select(*questions.c["id", "author", "category"], answered, questions.c.closed)
    found = bulk.select(db, query, questions.c.id, sorted(set(ids)))
    return {key: Details._make(values) for key, *values in found}


def has_authors(db: sa.Connection) -> bool:
    query = sa.select(questions.c.id).where(questions.c.author != "").limit(1)
    if metadata.load(db).has_authors is False:  # a search in vain would read every text
        query = query.where(questions.c.state.in_(UNPUBLISHED))
    return db.scalar(query) is not None


def removed_ids(db: sa.Connection) -> set[str]:
    return set(ids_in_state(db, State.REMOVED))


def titles(db: sa.Connection, ids: Iterable[str]) -> dict[str, str]:
    query = sa.select(*questions.c["id", "title", "state"])
    found = bulk.select(db, query, questions.c.id, ids)
    return {key: title for key, title, state in found if state != State.REMOVED}


def ranked_pairs(
    db: sa.Connection, min_score: float, since: datetime | None = None, limit: int | None = None
) -> list[Pair]:
    """Return the pairs that score `min_score` or more, best first, in one order on any database."""
    query = pairs.select().where(pairs.c.score >= min_score)
    if since and min_score:
        query = query.join(questions, questions.c.id == pairs.c.question_id).where(asked >= since)
    elif since:  # in a join, SQLite would look up the question of every pair
        query = query.where(
            pairs.c.question_id.in_(sa.select(questions.c.id).where(asked >= since))
        )
    ends = pairs.c["question_id", "original_id"]
    if removed_ids(db):
        removed = sa.select(questions.c.id).where(questions.c.state == State.REMOVED)
        query = query.where(*(end.not_in(removed.correlate(None)) for end in ends))
    by_bytes = (end.collate("C") if db.dialect.name == "postgresql" else end for end in ends)
    query = query.order_by(pairs.c.score.desc(), sa.func.char_length(ends[0]), *by_bytes)
    return list(map(Pair._make, bulk.stream(db, query.limit(limit))))


def dated(db: sa.Connection, links: Set[Link], since: datetime | None) -> list[tuple[str, str]]:
    """Return each link as its newer question and its older one, if the newer is recent enough."""
    query = sa.select(questions.c.id, questions.c.created_at, asked.label("asked"))
    links = set(filter(removed_ids(db).isdisjoint, links))
    ends = {end for link in links for end in link}
    rows = {row.id: row for row in bulk.select(db, query, questions.c.id, ends)}
    ordered = (sorted(link, key=lambda end: age_order(end, rows[end].created_at)) for link in links)
    return sorted((new, old) for old, new in ordered if not since or rows[new].asked >= since)


def pairs_of(db: sa.Connection, ids: Iterable[str]) -> list[tuple[Pair, datetime | None]]:
    """Return these questions' pairs, each with its question's date."""
    query = sa.select(pairs, questions.c.created_at).join(
        questions, questions.c.id == pairs.c.question_id
    )
    return [(Pair(*row[:3]), row[3]) for row in bulk.select(db, query, pairs.c.question_id, ids)]


def scores(db: sa.Connection) -> list[float]:
    return [row.score for row in bulk.stream(db, sa.select(pairs.c.score))]


def best_scores(db: sa.Connection) -> list[float]:
    """Return the score of each question's best older match."""
    removed = sa.select(questions.c.id).where(questions.c.state == State.REMOVED)
    query = sa.select(sa.func.max(pairs.c.score)).group_by(pairs.c.question_id)
    shown = (end.not_in(removed) for end in pairs.c["question_id", "original_id"])
    return list(db.scalars(query.where(*shown)))


def ranked_clusters(db: sa.Connection) -> list[Cluster]:
    """Return the clusters, the largest first."""
    removed, found = removed_ids(db), []
    for cluster in results.load_clusters(db).values():
        members = {key: score for key, score in cluster.members.items() if key not in removed}
        if len(members) > 1:
            canonical = cluster.canonical_id
            if canonical in removed:
                precedence = results.precedence(db, members)
                canonical = min(precedence, key=precedence.__getitem__)
            found.append(Cluster(cluster.id, canonical, members))
    return sorted(found, key=lambda cluster: (-len(cluster.members), cluster.id))


def cluster_sizes(db: sa.Connection) -> Counter[int]:
    if removed_ids(db):
        return Counter(len(cluster.members) for cluster in ranked_clusters(db))
    return Counter(db.scalars(sa.select(clusters.c.size)))


def snapshot(db: sa.Connection, log: VerdictLog, limit: int | None = None) -> Snapshot:
    """Load the forum and its verdicts, or a sample if it has more than `limit` questions."""
    entries, related = oldest_first(db), log.related()
    binding = {link: yes for link, yes in verdicts.binding(db, log).items() if link not in related}
    if limit and len(entries) > limit:
        entries = _sample(entries, list(binding), limit)
    closures = binding.keys() - log.reviewed().keys()
    return Snapshot(entries, texts(db, [entry.id for entry in entries]), binding, closures)


def _sample(entries: list[Entry], links: list[tuple[str, str]], limit: int) -> list[Entry]:
    """Fill up to half of a sample with the newest judged questions, and the rest evenly."""
    row_of = {entry.id: row for row, entry in enumerate(entries)}
    judged = [sorted(map(row_of.__getitem__, link)) for link in links if row_of.keys() >= set(link)]
    rows = {row for ends in sorted(judged, key=max)[-(limit // 4) :] for row in ends}
    rest = limit - len(rows)
    rows.update(number * len(entries) // rest for number in range(rest))
    return [entries[row] for row in sorted(rows)]
