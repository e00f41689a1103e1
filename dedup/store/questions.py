"""The store's copy of the questions, and how far each has come."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from dedup.records import Entry, Text, age_order, now
from dedup.store import bulk
from dedup.store.tables import State, pairs, pending_pairs, questions

present = questions.c.state != State.REMOVED


class Digests(NamedTuple):
    row: str
    title: str


def digests(db: sa.Connection) -> dict[str, Digests]:
    query = sa.select(questions.c.id, questions.c.row_digest, questions.c.title_digest)
    return {key: Digests(row, title) for key, row, title in bulk.stream(db, query.where(present))}


def save(db: sa.Connection, rows: Sequence[dict[str, Any]]) -> None:
    """Add or replace questions. A change that matching cannot see, such as a vote, redoes none."""
    matched_on = ("text_digest", "created_at", "category")
    kept = ("first_seen_at", "state", "reach")
    query = sa.select(*questions.c["id", *matched_on, *kept])
    found = bulk.select(db, query, questions.c.id, (row["id"] for row in rows))
    before = {row.id: row._asdict() for row in found}

    fresh = {"first_seen_at": now(), "state": State.ARRIVED, "reach": None}
    saved, edited = [], []
    for row in rows:
        old = before.get(row["id"])
        if old is None:
            saved.append(row | fresh)
        elif old["state"] == State.REMOVED or any(old[name] != row[name] for name in matched_on):
            saved.append(row | fresh | {"first_seen_at": old["first_seen_at"]})
            edited.append(row["id"])
        else:
            saved.append(old | row)
    bulk.delete(db, questions.c.id, before)
    bulk.insert(db, questions, saved)
    _unsettle_dependents(db, edited)


def mark_removed(db: sa.Connection, ids: Collection[str]) -> None:
    for batch in bulk.batched(ids):
        db.execute(questions.update().where(questions.c.id.in_(batch)).values(state=State.REMOVED))
    _unsettle_dependents(db, ids)


def _unsettle_dependents(db: sa.Connection, originals: Collection[str]) -> None:
    for table in (pairs, pending_pairs):
        found = bulk.select(db, sa.select(table.c.question_id), table.c.original_id, originals)
        unsettle(db, {row.question_id for row in found})


def unsettle(db: sa.Connection, ids: Iterable[str]) -> None:
    """Have these questions matched again."""
    settled = questions.c.state.in_([State.SCORED, State.PUBLISHED])
    for batch in bulk.batched(ids):
        chosen = questions.update().where(questions.c.id.in_(batch), settled)
        db.execute(chosen.values(state=State.STALE))


def unsettle_all(db: sa.Connection) -> None:
    db.execute(questions.update().where(present).values(state=State.STALE))


def advance(db: sa.Connection, before: State, after: State) -> None:
    db.execute(questions.update().where(questions.c.state == before).values(state=after))


def _among(states: Sequence[State]) -> sa.ColumnElement[bool]:
    return questions.c.state.in_(states) if states else present


def count(db: sa.Connection, *states: State) -> int:
    return bulk.count(db, questions, _among(states))


def known(db: sa.Connection, ids: Iterable[str]) -> set[str]:
    return {row.id for row in bulk.select(db, sa.select(questions.c.id), questions.c.id, ids)}


def entries(db: sa.Connection, *states: State) -> list[Entry]:
    """The questions in these states, or all that are not removed. The oldest come first."""
    query = sa.select(*questions.c[Entry._fields]).where(_among(states))
    found = (Entry(*row) for row in bulk.stream(db, query))
    return sorted(found, key=lambda entry: age_order(entry.id, entry.created_at))


def worded(db: sa.Connection, *states: State) -> list[Entry]:
    """The `entries` that can be matched."""
    return [entry for entry in entries(db, *states) if entry.text_digest]


def texts(db: sa.Connection, ids: Sequence[str]) -> list[Text]:
    query = sa.select(questions.c.id, questions.c.title, questions.c.body)
    rows = bulk.select(db, query, questions.c.id, ids)
    found = {key: Text(title, body) for key, title, body in rows}
    return [found[key] for key in ids if key in found]
