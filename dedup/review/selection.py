"""Which pairs moderators get, and what they are told about each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dedup.clustering.duplicates import undecided
from dedup.errors import InputError
from dedup.io.batches import batched
from dedup.records import Kind, Link, Pair
from dedup.review.sheet import pair_key
from dedup.store import Store, metadata, verdicts, views
from dedup.store.verdicts import VerdictLog

PAIRS_PER_BATCH = 900
PAIR_COLUMNS = [
    *("pair", "verdict", "score", "question_id", "original_id"),
    *("question_title", "original_title", "question_excerpt", "original_excerpt"),
    *("question_created_at", "original_created_at", "question_url", "original_url"),
    *("kind", "question_category", "original_category"),
    *("original_answered", "original_closed", "question_closed"),
]

ListedPair = tuple[str, str, float | None]  # a pair that only a verdict makes has no score


@dataclass(frozen=True, kw_only=True)
class Selection:
    """By default, the queue: the flagged pairs that await a verdict."""

    everything: bool = False  # every pair that is not rejected
    top: int | None = None  # or each question's best so many
    new: bool = False
    since: datetime | None = None
    kind: Kind | None = None
    open_only: bool = False
    limit: int | None = None


def select_pairs(db: sa.Connection, log: VerdictLog, wanted: Selection) -> list[ListedPair]:
    """Best first. With `top`, a question's pairs stay together, at the place of its best."""
    if wanted.kind and not views.has_authors(db):
        raise InputError(
            "The store knows no authors, so it cannot tell reposts from repeats. "
            "Name their column as source.columns.author in the config, and do `dedup run`."
        )
    decided = verdicts.binding(db, log)
    is_queue = not (wanted.everything or wanted.top)
    scored = views.ranked_pairs(db, metadata.load(db).threshold if is_queue else 0, wanted.since)
    unscored: list[ListedPair] = []
    if wanted.everything and not wanted.top:
        links = decided.keys() - {Link.between(*pair[:2]) for pair in scored}
        unscored = [(*ends, None) for ends in views.dated(db, links, wanted.since)]

    admits = _filter(db, wanted, [*scored, *unscored])
    scored, unscored = (
        [pair for pair in scored if admits(pair) and decided.get(Link.between(*pair[:2]), True)],
        [pair for pair in unscored if admits(pair) and decided[Link.between(*pair[:2])]],
    )
    if is_queue:
        scored = undecided(scored, decided)
    elif wanted.top:
        scored = _best_of_each(scored, wanted.top)
    sent = verdicts.load_exported(db) if wanted.new else set()
    if wanted.new and not wanted.everything:
        sent |= decided.keys()
    pairs = [pair for pair in (*scored, *unscored) if Link.between(*pair[:2]) not in sent]
    return pairs[: wanted.limit]


def _filter(
    db: sa.Connection, wanted: Selection, pairs: Iterable[ListedPair]
) -> Callable[[ListedPair], bool]:
    if not (wanted.kind or wanted.open_only):
        return lambda _: True
    details = views.details(db, (end for pair in pairs for end in pair[:2]))

    def admits(pair: ListedPair) -> bool:
        question, original = details.get(pair[0]), details.get(pair[1])
        if not question or not original or (wanted.open_only and question.closed):
            return False
        return wanted.kind in (None, _kind(question, original, has_authors=True))

    return admits


def _best_of_each(ranked: Iterable[Pair], top: int) -> list[Pair]:
    by_question: dict[str, list[Pair]] = {}
    for pair in ranked:
        by_question.setdefault(pair.question_id, []).append(pair)
    return [pair for own in by_question.values() for pair in own[:top]]


def _kind(question: views.Details, original: views.Details, has_authors: bool) -> Kind | None:
    """A guest's or a deleted user's post counts as someone else's."""
    if not has_authors:
        return None
    return "repost" if question.author and question.author == original.author else "repeat"


def describe_pairs(
    store: Store,
    log: VerdictLog,
    pairs: Iterable[ListedPair],
    shorten: Callable[[str], str] = views.excerpt,
) -> Iterator[dict[str, Any]]:
    """Each pair's values for PAIR_COLUMNS."""
    with store.reading() as db:
        has_authors = views.has_authors(db)
    decided = log.in_force()
    for batch in batched(pairs, PAIRS_PER_BATCH):
        ids = {end for pair in batch for end in pair[:2]}
        with store.reading() as db:
            posts, details = views.posts(db, ids, shorten), views.details(db, ids)
        here = posts.keys() & details.keys()  # a run may just have removed one
        for question, original, score in batch:
            if question not in here or original not in here:
                continue
            row = {
                "pair": pair_key(question, original),
                "verdict": "yes" if decided.get(Link.between(question, original)) else "",
                "score": score,
                "kind": _kind(details[question], details[original], has_authors) or "",
            }
            for side, key in (("question", question), ("original", original)):
                values = posts[key]._asdict() | details[key]._asdict()
                row |= {f"{side}_{name}": value for name, value in values.items()}
            yield {name: row[name] for name in PAIR_COLUMNS}
