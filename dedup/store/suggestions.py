"""Each question's suggested topics, and what a run needs in order to keep them up to date."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime

import sqlalchemy as sa

from dedup.records import IDENTICAL, Pair
from dedup.store import bulk, metadata, replies
from dedup.store.schema import (
    State,
    changed_topics,
    pairs,
    questions,
    suggestion_searches,
    suggestions,
)

KEPT = 10  # for each question
STRONG = 0.7  # the score from which a suggestion is worth a notice


def are_behind(db: sa.Connection) -> bool:
    """Whether some question was asked after a reply that has changed, and so must be redone."""
    if not (replies.exist(db) and bulk.count(db, changed_topics)):
        return False
    newest = db.scalar(sa.select(sa.func.max(questions.c.created_at)))
    since = changed_topics.c.since
    return not newest or bulk.count(db, changed_topics, since.is_(None) | (since < newest)) > 0


def changes(db: sa.Connection) -> dict[str, datetime | None]:
    """The topics that have changed since the last run's suggestions, each with a date."""
    return dict(map(tuple, bulk.stream(db, changed_topics.select())))


def searched_ids(db: sa.Connection) -> Iterator[str]:
    """The questions whose suggestions are up to date, but for the `changes`."""
    return (row[0] for row in bulk.stream(db, sa.select(suggestion_searches.c.question_id)))


def load_searches(db: sa.Connection, ids: Iterable[str]) -> dict[str, bytes]:
    key = suggestion_searches.c.question_id
    return dict(map(tuple, bulk.select(db, suggestion_searches.select(), key, ids)))


def mark_stale(db: sa.Connection, ids: Iterable[str]) -> None:
    """Have these questions' suggestions made again. The old ones stay in sight until then."""
    if metadata.load(db).suggests_by_replies:
        bulk.delete(db, suggestion_searches.c.question_id, ids)


def discard(db: sa.Connection) -> None:
    """Have all suggestions made again, and the forum's own weights fitted again."""
    db.execute(suggestion_searches.delete())
    metadata.save(db, suggestion_fits=None)


def save(
    db: sa.Connection, searches: Mapping[str, bytes], found: Iterable[tuple[str, str, float]]
) -> None:
    bulk.delete(db, suggestions.c.question_id, searches)
    bulk.insert(db, suggestions, found)
    bulk.insert(db, suggestion_searches, searches.items())


def publish(db: sa.Connection) -> None:
    """Call this once the matched questions have their new pairs, and while they are still SCORED.

    On a forum without replies, the suggestions are those pairs.
    """
    state, has_replies = questions.c.state, replies.exist(db)
    is_wordless = (state == State.SCORED) & (questions.c.text_digest == "")
    gone = sa.select(questions.c.id).where((state == State.REMOVED) | is_wordless)
    db.execute(changed_topics.delete())
    if has_replies:
        for table in (suggestions, suggestion_searches):
            db.execute(table.delete().where(table.c.question_id.in_(gone)))
    elif metadata.load(db).suggests_by_replies or not db.scalar(sa.select(suggestions).limit(1)):
        db.execute(suggestions.delete())
        _copy_pairs(db, None)
        metadata.save(db, suggests_by_replies=False)
    else:
        matched = sa.select(questions.c.id).where(state.in_([State.SCORED, State.REMOVED]))
        is_repost = pairs.c.original_id.in_(matched) & (pairs.c.score >= IDENTICAL)
        for ids in (matched, sa.select(pairs.c.question_id).where(is_repost)):
            db.execute(suggestions.delete().where(suggestions.c.question_id.in_(ids)))
            _copy_pairs(db, ids)


def _copy_pairs(db: sa.Connection, ids: sa.Select[str] | None) -> None:
    """A word-for-word repost is paired only with its first copy, so it gets that copy's too."""
    first = pairs.alias("first_copy")
    inherited = sa.select(pairs.c.question_id, first.c.original_id, first.c.score).where(
        pairs.c.score >= IDENTICAL, first.c.question_id == pairs.c.original_id
    )
    for query in (pairs.select(), inherited):
        wanted = query if ids is None else query.where(pairs.c.question_id.in_(ids))
        db.execute(suggestions.insert().from_select(suggestions.c.keys(), wanted))


def of_questions(db: sa.Connection, ids: Collection[str]) -> dict[str, list[Pair]]:
    rows = bulk.select(db, suggestions.select(), suggestions.c.question_id, ids)
    return best_first(ids, map(Pair._make, rows))


def best_first(ids: Iterable[str], found: Iterable[Pair]) -> dict[str, list[Pair]]:
    """Each question's pairs, best first, in the same order on every database."""
    ranked: dict[str, list[Pair]] = {key: [] for key in ids}
    for pair in sorted(found, key=lambda pair: (-pair.score, len(pair.original_id), pair)):
        ranked[pair.question_id].append(pair)
    return ranked
