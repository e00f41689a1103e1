"""What the stored scores were computed from, so that a run can tell which ones a change affects."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Set

import sqlalchemy as sa

from dedup.records import Entry, Link
from dedup.store import bulk
from dedup.store.schema import departures, reranked, scored_links


def add_departures(db: sa.Connection, entries: Collection[Entry]) -> None:
    """Note questions as they were before an edit or a removal, as newer ones' scores saw them."""
    bulk.delete(db, departures.c.id, (entry.id for entry in entries))
    bulk.insert(db, departures, (entry[: len(departures.c)] for entry in entries))


def load_departures(db: sa.Connection) -> Iterator[Entry]:
    """Those that are settled have no text digest, and only hold a removed question's place."""
    return (Entry(*row) for row in bulk.stream(db, departures.select()))


def settle_departures(db: sa.Connection, returned: Iterable[str]) -> None:
    """Call this once the questions that they affect are stale. The `returned` are deleted."""
    is_unsettled = departures.c.text_digest != ""
    unsettled = db.scalars(sa.select(departures.c.id).where(is_unsettled)).all()
    bulk.delete(db, reranked.c.question_id, unsettled)
    bulk.delete(db, departures.c.id, returned)
    db.execute(departures.update().where(is_unsettled).values(text_digest="", category=""))


def load_links(db: sa.Connection) -> set[Link]:
    """The confirmed duplicates that the scores know of."""
    return {Link(*row) for row in bulk.stream(db, scored_links.select())}


def save_links(db: sa.Connection, links: Set[Link]) -> None:
    db.execute(scored_links.delete())
    bulk.insert(db, scored_links, sorted(links))


def reranked_ids(db: sa.Connection) -> Iterator[str]:
    """The questions whose scores the reranker has fed."""
    return (row[0] for row in bulk.stream(db, sa.select(reranked.c.question_id)))


def reranker_reach(db: sa.Connection, ids: Iterable[str]) -> dict[str, float]:
    """For each reranked question, its similarity to the last candidate that the reranker found."""
    return dict(map(tuple, bulk.select(db, reranked.select(), reranked.c.question_id, ids)))


def save_reranked(db: sa.Connection, matched: Iterable[str], reach: Mapping[str, float]) -> None:
    """Of the questions that were just `matched`, those with a `reach` were reranked."""
    bulk.delete(db, reranked.c.question_id, matched)
    bulk.insert(db, reranked, reach.items())
