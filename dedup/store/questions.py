"""The store's copy of the questions, and how far each has come."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from dedup.io.database import AnyRow
from dedup.records import Entry, Text, age_order, now
from dedup.store import bulk, dependencies
from dedup.store.schema import State, pairs, pending_pairs, questions

INDENTATION = re.compile("\n +")

present = questions.c.state != State.REMOVED
MATCHED = State.SCORED, State.PUBLISHED, State.TOUCHED
WAITING = State.ARRIVED, State.STALE
UNPUBLISHED = tuple(state for state in State if state != State.PUBLISHED)


class Digests(NamedTuple):
    row: str
    title: str


class CleanedRow(NamedTuple):
    """The columns that come from the source, in the table's order."""

    id: str
    row_digest: str
    title_digest: str
    text_digest: str
    title: str
    body: str
    created_at: datetime | None
    category: str
    url: str
    votes: int
    answered: bool
    author: str
    closed: bool


def digests(db: sa.Connection, ids: Iterable[str]) -> dict[str, Digests]:
    query = sa.select(*questions.c["id", "row_digest", "title_digest", "state"])
    found = bulk.select(db, query, questions.c.id, ids)
    return {key: Digests(row, title) for key, row, title, state in found if state != State.REMOVED}


def add_first(db: sa.Connection, rows: Sequence[CleanedRow]) -> None:
    """Add questions to a store that was empty, where they can change no earlier match."""
    rest = now(), State.STALE.value, None
    bulk.insert(db, questions, ((*row, *rest) for row in rows))


def save(db: sa.Connection, rows: Sequence[CleanedRow]) -> None:
    """Add or replace questions. A change that matching cannot see, such as a vote, redoes none."""
    query = sa.select(*questions.c[*Entry._fields, "first_seen_at", "state", "reach"])
    before = {old.id: old for old in bulk.select(db, query, questions.c.id, (r.id for r in rows))}
    saved, edited, seen_at = [], [], now()
    for row in rows:
        old = before.get(row.id)
        if old is None:
            saved.append((*row, seen_at, State.ARRIVED.value, None))
        elif old.state == State.REMOVED or any(
            getattr(old, name) != getattr(row, name) for name in Entry._fields
        ):
            saved.append((*row, old.first_seen_at, State.ARRIVED.value, None))
            edited.append(old)
        else:
            state = State.TOUCHED.value if old.state == State.PUBLISHED else old.state
            saved.append((*row, old.first_seen_at, state, old.reach))
    bulk.delete(db, questions.c.id, before)
    bulk.insert(db, questions, saved)
    _note_departures(db, edited)


def mark_removed(db: sa.Connection, ids: Collection[str]) -> None:
    """Mark questions as removed, and erase their text now in case the run is killed."""
    query = sa.select(*questions.c[*Entry._fields, "state"])
    _note_departures(db, list(bulk.select(db, query, questions.c.id, ids)))
    blanked = questions.update().values(
        state=State.REMOVED, title="", body="", category="", url="", author=""
    )
    bulk.update(db, blanked, questions.c.id, ids)


def _note_departures(db: sa.Connection, rows: Sequence[AnyRow]) -> None:
    """These questions are no longer as the newer ones' scores saw them."""
    unseen = State.ARRIVED, State.REMOVED
    seen = [row for row in rows if row.text_digest and row.state not in unseen]
    dependencies.add_departures(db, [Entry(*row[: len(Entry._fields)]) for row in seen])
    # An approximate search may miss a question that was paired with one, so mark those here.
    for table in (pairs, pending_pairs):
        query, originals = sa.select(table.c.question_id), (row.id for row in rows)
        mark_stale(db, {row[0] for row in bulk.select(db, query, table.c.original_id, originals)})


def touch(db: sa.Connection, ids: Iterable[str]) -> None:
    """Have the clusters around these questions formed again."""
    published = questions.update().where(questions.c.state == State.PUBLISHED)
    bulk.update(db, published.values(state=State.TOUCHED), questions.c.id, ids)


def mark_stale(db: sa.Connection, ids: Iterable[str]) -> None:
    """Have these questions matched again."""
    # Said by exclusion, so that no database prefers the index of states to the ids.
    matched = questions.update().where(questions.c.state.not_in([*WAITING, State.REMOVED]))
    bulk.update(db, matched.values(state=State.STALE), questions.c.id, ids)


def mark_all_stale(db: sa.Connection) -> None:
    advance(db, [State.ARRIVED, *MATCHED], State.STALE)


def advance(db: sa.Connection, before: Sequence[State], after: State) -> None:
    db.execute(questions.update().where(questions.c.state.in_(before)).values(state=after))


def skip_wordless(db: sa.Connection) -> None:
    """Mark as scored the waiting questions that have nothing to match."""
    wordless = sa.and_(_among(WAITING), questions.c.text_digest == "")
    keys = list(db.scalars(sa.select(questions.c.id).where(wordless)))
    bulk.delete(db, pending_pairs.c.question_id, keys)
    bulk.update(db, questions.update().values(state=State.SCORED), questions.c.id, keys)


def _among(states: Sequence[State]) -> sa.ColumnElement[bool]:
    return questions.c.state.in_(states) if states else present


def count(db: sa.Connection, *states: State) -> int:
    """Count the questions in these states, or by default all that are not removed."""
    return bulk.count(db, questions, _among(states))


def ids(db: sa.Connection, *states: State) -> Iterator[str]:
    return (row[0] for row in bulk.stream(db, sa.select(questions.c.id).where(_among(states))))


def ids_asked_since(db: sa.Connection, start: datetime) -> Iterator[str]:
    """Return the ids asked since then. Without a date, the time of first reading counts."""
    asked = sa.func.coalesce(questions.c.created_at, questions.c.first_seen_at)
    return (row[0] for row in bulk.stream(db, sa.select(questions.c.id).where(asked >= start)))


def first_seen_since(db: sa.Connection, start: datetime) -> dict[str, datetime]:
    query = sa.select(*questions.c["id", "first_seen_at"]).where(questions.c.first_seen_at >= start)
    return dict(map(tuple, bulk.stream(db, query)))


def known(db: sa.Connection, ids: Iterable[str]) -> set[str]:
    """Those of these ids that are in the store, and have not left the source."""
    found = bulk.select(db, sa.select(*questions.c["id", "state"]), questions.c.id, ids)
    return {row.id for row in found if row.state != State.REMOVED}


def entries(db: sa.Connection, *states: State) -> Iterator[Entry]:
    """Return the questions that have words, and so can be matched."""
    query = sa.select(*questions.c[Entry._fields]).where(questions.c.text_digest != "")
    return map(Entry._make, bulk.stream(db, query.where(_among(states))))


def oldest_first(db: sa.Connection) -> list[Entry]:
    return sorted(entries(db), key=lambda entry: age_order(entry.id, entry.created_at))


def reach(db: sa.Connection, ids: Iterable[str]) -> dict[str, float]:
    """For each matched question, its similarity to the last candidate that the tower found."""
    found = bulk.select(db, sa.select(*questions.c["id", "reach"]), questions.c.id, ids)
    return {key: similarity for key, similarity in found if similarity is not None}


def texts(db: sa.Connection, ids: Sequence[str]) -> list[Text]:
    """Return the texts as models read them, which is without the indentation of code."""
    query = sa.select(questions.c.id, questions.c.title, questions.c.body)
    rows = bulk.select(db, query, questions.c.id, ids)
    found = {key: Text(title, INDENTATION.sub("\n", body).lstrip()) for key, title, body in rows}
    return [found[key] for key in ids if key in found]
