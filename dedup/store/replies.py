"""What the store keeps of replies: an excerpt, hashes of the words, and links to other topics."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from dedup.io.database import AnyRow, AnySelect
from dedup.records import age_order
from dedup.store import bulk
from dedup.store.schema import State, changed_topics, questions, replies, reply_links

EXCERPT = 600  # characters
# Of the replies by others, the longest is likeliest to be the answer. These weights, beside the
# log of its length, count against one that comes late or that asks for help itself.
LATENESS_WEIGHT, ASKING_WEIGHT = 0.1, 1
ASKING = re.compile(r"\?(?: |$)|^\+1|\b(?:same (?:problem|issue|error)|I(?:'m| am) also|me too)\b")

# Guests have no name, so a reply without an author is never taken for the asker's.
_is_by_another = sa.or_(replies.c.author == "", replies.c.author != questions.c.author)
_may_answer = sa.and_(replies.c.excerpt != "", sa.or_(replies.c.accepted, _is_by_another))
is_answered = sa.or_(
    questions.c.answered,
    sa.exists().where(replies.c.question_id == questions.c.id, _may_answer).correlate(questions),
)


class StoredReply(NamedTuple):
    """The table's columns in their order, and the questions that the reply links to."""

    id: str
    question_id: str
    row_hash: int
    created_at: datetime | None
    author: str
    accepted: bool
    excerpt: str
    terms: bytes
    links: frozenset[str]

    @property
    def evidence(self) -> tuple[object, ...]:
        """All that suggestion scores read of it."""
        return self.question_id, self.created_at, self.author, self.terms, self.links


class Answer(NamedTuple):
    excerpt: str
    is_accepted: bool


class Pointer(NamedTuple):
    """A link to an older topic, in a reply by someone other than the asker."""

    question_id: str
    original_id: str
    created_at: datetime | None  # the reply's


def exist(db: sa.Connection) -> bool:
    return db.scalar(sa.select(replies.c.id).limit(1)) is not None


def count(db: sa.Connection) -> int:
    return bulk.count(db, replies)


def row_hashes(db: sa.Connection) -> Iterator[int]:
    return (row[0] for row in bulk.stream(db, sa.select(replies.c.row_hash)))


def row_hashes_of(db: sa.Connection, ids: Iterable[str]) -> dict[str, int]:
    query = sa.select(replies.c.id, replies.c.row_hash)
    return {row.id: row.row_hash for row in bulk.select(db, query, replies.c.id, ids)}


def with_row_hashes(db: sa.Connection, hashes: Iterable[int]) -> dict[str, str]:
    """The ids of the replies with these hashes, each with its question's."""
    query = sa.select(replies.c.id, replies.c.question_id)
    found = bulk.select(db, query, replies.c.row_hash, hashes)
    return {row.id: row.question_id for row in found}


def of_removed_questions(db: sa.Connection) -> list[str]:
    removed = sa.select(questions.c.id).where(questions.c.state == State.REMOVED)
    return list(db.scalars(sa.select(replies.c.id).where(replies.c.question_id.in_(removed))))


def question_urls(db: sa.Connection) -> Iterator[tuple[str, str]]:
    """Each question's id and address, by which links to it are recognised."""
    query = sa.select(questions.c.id, questions.c.url).where(questions.c.url != "")
    return ((row.id, row.url) for row in bulk.stream(db, query))


def replace(db: sa.Connection, ids: Collection[str], rows: Sequence[StoredReply] = ()) -> None:
    """Put `rows` in the place of the replies with these ids, and note which topics that changes."""
    before = _load(db, ids)
    bulk.delete(db, replies.c.id, before)
    bulk.delete(db, reply_links.c.reply_id, (key for key, old in before.items() if old.links))
    bulk.insert(db, replies, (row[:-1] for row in rows))
    bulk.insert(db, reply_links, ((row.id, link) for row in rows for link in sorted(row.links)))

    same = {row.id for row in rows if row.id in before and before[row.id].evidence == row.evidence}
    involved = [
        (reply, topic)
        for reply in (*before.values(), *rows)
        for topic in (reply.question_id, *reply.links)
    ]
    _note_changes(db, ((topic, r.created_at) for r, topic in involved if r.id not in same))
    # A cluster's canonical question depends on which are answered and pointed to.
    published = questions.update().where(questions.c.state == State.PUBLISHED)
    topics = {topic for _, topic in involved}
    bulk.update(db, published.values(state=State.TOUCHED), questions.c.id, topics)


def _load(db: sa.Connection, ids: Iterable[str]) -> dict[str, StoredReply]:
    rows = {row.id: row for row in bulk.select(db, replies.select(), replies.c.id, ids)}
    links = defaultdict(set)
    for reply_id, linked_id in bulk.select(db, reply_links.select(), reply_links.c.reply_id, rows):
        links[reply_id].add(linked_id)
    return {key: StoredReply._make((*row, frozenset(links[key]))) for key, row in rows.items()}


def note_changed_questions(db: sa.Connection) -> None:
    """A question that arrived, changed or left is a changed topic, as are those it links to."""
    if not exist(db):
        return
    is_changed = questions.c.state.in_([State.ARRIVED, State.REMOVED])
    changed = sa.select(questions.c.id, questions.c.created_at).where(is_changed)
    linked = (
        changed.with_only_columns(reply_links.c.linked_id, questions.c.created_at)
        .join_from(questions, replies, replies.c.question_id == questions.c.id)
        .join(reply_links, reply_links.c.reply_id == replies.c.id)
    )
    found = [*db.execute(changed), *db.execute(linked)]
    # A little earlier, for the sake of the newer questions that have the very same date.
    _note_changes(db, ((key, date and date - timedelta.resolution) for key, date in found))


def _note_changes(db: sa.Connection, changes: Iterable[tuple[str, datetime | None]]) -> None:
    """Remember from when on each topic looks different. Without a date, it always does."""
    changes = list(changes)
    topics, key = {topic for topic, _ in changes}, changed_topics.c.question_id
    noted = [
        (topic, since) for topic, since in bulk.select(db, changed_topics.select(), key, topics)
    ]
    latest_first = sorted(changes + noted, key=lambda c: c[1] or datetime.min, reverse=True)
    bulk.delete(db, key, (topic for topic, _ in noted))
    bulk.insert(db, changed_topics, dict(latest_first).items())


def terms(db: sa.Connection) -> Iterator[tuple[str, datetime | None, bool, bytes]]:
    """Each reply's topic and date, whether someone other than the asker wrote it, and its terms."""
    columns = replies.c.question_id, replies.c.created_at, _is_by_another, replies.c.terms
    query = sa.select(*columns).join(questions, questions.c.id == replies.c.question_id)
    return map(tuple, bulk.stream(db, query))


def answers(db: sa.Connection, ids: Iterable[str]) -> dict[str, Answer]:
    """Each topic's accepted reply, or else its likeliest answer. Some topics have neither."""
    query = sa.select(*replies.c["id", "question_id", "created_at", "accepted", "excerpt"])
    query = query.join(questions, questions.c.id == replies.c.question_id).where(_may_answer)
    by_topic = defaultdict(list)
    for row in bulk.select(db, query, replies.c.question_id, set(ids)):
        by_topic[row.question_id].append(row)
    return {topic: _best_answer(rows) for topic, rows in by_topic.items()}


def _best_answer(rows: list[AnyRow]) -> Answer:
    def merit(place: int) -> tuple[bool, float]:
        text = rows[place].excerpt
        penalty = LATENESS_WEIGHT * place + ASKING_WEIGHT * bool(ASKING.search(text))
        return rows[place].accepted, math.log(len(text)) - penalty

    rows.sort(key=lambda row: age_order(row.id, row.created_at))
    best = rows[max(range(len(rows)), key=merit)]
    return Answer(best.excerpt, best.accepted)


def pointers(db: sa.Connection) -> list[Pointer]:
    """One for each pair of topics, with the date of the first reply that made it."""
    return _distinct_pointers(bulk.stream(db, _links_by_others()))


def times_pointed_to(db: sa.Connection, ids: Iterable[str]) -> Counter[str]:
    """From how many questions each of these topics was pointed to."""
    found = bulk.select(db, _links_by_others(), reply_links.c.linked_id, set(ids))
    return Counter(pointer.original_id for pointer in _distinct_pointers(found))


def _links_by_others() -> AnySelect:
    linked = questions.alias("linked")
    ends = *questions.c["id", "created_at"], *linked.c["id", "created_at"]
    return (
        sa.select(*ends, replies.c.created_at)
        .select_from(reply_links)
        .join(replies, replies.c.id == reply_links.c.reply_id)
        .join(questions, questions.c.id == replies.c.question_id)
        .join(linked, linked.c.id == reply_links.c.linked_id)
        .where(_is_by_another, linked.c.state != State.REMOVED)
    )


def _distinct_pointers(links: Iterable[AnyRow]) -> list[Pointer]:
    found = [
        Pointer(question, original, replied_at)
        for question, asked_at, original, original_asked_at, replied_at in links
        if age_order(original, original_asked_at) < age_order(question, asked_at)
    ]
    found.sort(key=lambda pointer: pointer.created_at or datetime.min, reverse=True)
    return sorted({pointer[:2]: pointer for pointer in found}.values())
