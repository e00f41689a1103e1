"""Verdicts, and which pairs moderators have been sent. Both go by question id, and outlive it."""

from collections.abc import Iterable, Mapping, Set
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from dedup.records import Link, Verdicts, now
from dedup.store import bulk, questions
from dedup.store.tables import exported, verdicts

# Who decided: a moderator who was shown the pair, the forum's own tables, or a file of closures.
MODERATOR, SOURCE, CLOSURE = "moderator", "source", "closure"


class Decision(NamedTuple):
    is_duplicate: bool | None  # None once withdrawn
    origin: str
    decided_at: datetime


def history(db: sa.Connection) -> dict[Link, Decision]:
    return {Link(*row[:2]): Decision(*row[2:]) for row in bulk.stream(db, verdicts.select())}


def load(db: sa.Connection, origin: str | None = None) -> Verdicts:
    return {
        link: decision.is_duplicate
        for link, decision in history(db).items()
        if decision.is_duplicate is not None and origin in (None, decision.origin)
    }


def load_reviewed(db: sa.Connection) -> Verdicts:
    return load(db, MODERATOR)


def load_binding(db: sa.Connection) -> Verdicts:
    """The verdicts whose questions are both in the store. The rest wait for theirs to come back."""
    every = load(db)
    here = questions.known(db, {end for link in every for end in link})
    return {link: value for link, value in every.items() if here.issuperset(link)}


def save(db: sa.Connection, decided: Mapping[Link, bool | None], origin: str = MODERATOR) -> None:
    _delete(db, decided)
    moment = now()
    bulk.insert(db, verdicts, ((*link, value, origin, moment) for link, value in decided.items()))


def follow_source(db: sa.Connection, recorded: Set[Link]) -> set[Link]:
    """Confirm what the forum has closed and withdraw what it has reopened, and say which those are.

    Moderators overrule it.
    """
    before = history(db)
    closed = {link for link in recorded if link not in before and link.first_id != link.second_id}
    reopened = {link for link in before if before[link].origin == SOURCE and link not in recorded}
    visible = questions.known(db, {end for link in closed | reopened for end in link})
    news = set(filter(visible.issuperset, closed | reopened))
    save(db, dict.fromkeys(closed & news, True), SOURCE)
    _delete(db, reopened & news)
    return news


def _delete(db: sa.Connection, links: Iterable[Link]) -> None:
    one = verdicts.delete().where(*(verdicts.c[end] == sa.bindparam(end) for end in Link._fields))
    bulk.execute(db, one, [link._asdict() for link in links])


def load_exported(db: sa.Connection) -> set[Link]:
    return {Link(*row) for row in bulk.stream(db, exported.select())}


def mark_exported(db: sa.Connection, links: Iterable[Link]) -> None:
    unmarked = set(links) - load_exported(db)
    bulk.insert(db, exported, sorted(unmarked))
