"""Which pairs moderators get, and what they are told about each."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dedup.clustering.duplicates import undecided
from dedup.errors import InputError
from dedup.io.batches import batched
from dedup.records import Kind, Link, Pair, Verdict, Verdicts
from dedup.review.sheet import pair_key
from dedup.store import Store, metadata, replies, sheets, verdicts, views
from dedup.store.verdicts import VerdictLog

PAIRS_PER_BATCH = 5000
POSTS_KEPT = 1_000_000  # in memory, since a question is in several pairs
PAIR_COLUMNS = [
    *("pair", "verdict", "score", "question_id", "original_id"),
    *("question_title", "original_title", "question_excerpt", "original_excerpt"),
    *("question_created_at", "original_created_at", "question_url", "original_url"),
    *("kind", "question_category", "original_category"),
    *("original_answered", "original_closed", "question_closed", "original_answer", "export"),
]

ListedPair = tuple[str, str, float | None]  # a pair that only a verdict makes has no score


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which pairs to export. By default, those that are flagged and await a verdict."""

    everything: bool = False  # every pair that is not rejected
    top: int | None = None  # or each question's best so many
    new: bool = False
    since: datetime | None = None
    kind: Kind | None = None
    open_only: bool = False
    limit: int | None = None
    threshold: float | None = None  # in place of the store's

    @property
    def is_queue(self) -> bool:
        return not (self.everything or self.top)


def select_pairs(
    db: sa.Connection, log: VerdictLog, wanted: Selection, sent: Set[Link] | None = None
) -> list[ListedPair]:
    """Return the pairs, best first. With `top`, a question's pairs stay together.

    `sent` names the pairs that are not new, where that is not all that were ever sent.
    """
    if wanted.kind and not views.has_authors(db):
        raise InputError(
            "The store knows no authors, so it cannot tell reposts from repeats. "
            "Name their column as source.columns.author in the config, and do `dedup run`."
        )
    if sent is None:
        sent = sheets.load_sent(db).keys() if wanted.new else set()
    decided = verdicts.binding(db, log)
    floor = (wanted.threshold or metadata.load(db).threshold) if wanted.is_queue else 0
    # The database sorts, and gives only the first rows. If too few of them pass, it is asked again.
    rows = 2 * wanted.limit + len(sent) + len(decided) if wanted.limit and not wanted.top else None
    while True:
        ranked = views.ranked_pairs(db, floor, wanted.since, rows)
        is_all = not rows or len(ranked) < rows
        pairs = _passing(db, log, decided, sent, wanted, ranked, is_all)
        if is_all or not rows or len(pairs) >= (wanted.limit or 0):
            return _first(pairs, wanted)
        rows *= 10


def _first(pairs: list[ListedPair], wanted: Selection) -> list[ListedPair]:
    """Apply the limit. With `top`, it does not part a question's matches if it can help it."""
    first = pairs[: wanted.limit]
    if wanted.top and len(first) < len(pairs):
        return [pair for pair in first if pair[0] != pairs[len(first)][0]] or first
    return first


def _passing(
    db: sa.Connection,
    log: VerdictLog,
    decided: Verdicts,
    sent: Set[Link],
    wanted: Selection,
    ranked: list[Pair],
    is_all: bool,
) -> list[ListedPair]:
    ranked = list(filter(_admits(db, wanted, ranked), ranked))
    if wanted.is_queue:
        # A pair that was sent stands for all those between the same two confirmed groups.
        return list(undecided(ranked, dict.fromkeys(sent, False) | decided))

    rejected = {link for link, yes in decided.items() if not yes} - log.related()
    ranked = _without(ranked, rejected)
    if wanted.top:
        judged = decided.keys() if wanted.new and not wanted.everything else set()
        return list(_without(_best_of_each(ranked, wanted.top), {*sent, *judged}))
    unscored: list[ListedPair] = []
    if is_all:
        confirmed = {link for link in decided.keys() & log.keys() if decided[link]} - set(sent)
        stored = views.pairs_of(db, {end for link in confirmed for end in link})
        confirmed -= {Link.between(*pair[:2]) for pair, _ in stored}
        unscored = [(*ends, None) for ends in views.dated(db, confirmed, wanted.since)]
    return [*_without(ranked, sent), *filter(_admits(db, wanted, unscored), unscored)]


def _without(pairs: list[Pair], links: Set[Link]) -> list[Pair]:
    ends = {end for link in links for end in link}  # spares making a link of every pair
    return [pair for pair in pairs if pair[0] not in ends or Link.between(*pair[:2]) not in links]


def _admits(
    db: sa.Connection, wanted: Selection, pairs: Sequence[ListedPair]
) -> Callable[[ListedPair], bool]:
    if not (wanted.kind or wanted.open_only):
        return bool
    details = views.details(db, (end for pair in pairs for end in pair[:2]))

    def admits(pair: ListedPair) -> bool:
        question, original = details.get(pair[0]), details.get(pair[1])
        if not question or not original or (wanted.open_only and question.closed):
            return False
        return wanted.kind in (None, _kind(question.author, original.author))

    return admits


def _best_of_each(ranked: Iterable[Pair], top: int) -> list[Pair]:
    by_question: dict[str, list[Pair]] = {}
    for pair in ranked:
        by_question.setdefault(pair.question_id, []).append(pair)
    return [pair for own in by_question.values() for pair in own[:top]]


def _kind(author: str, original_author: str) -> Kind:
    """Tell a repost from a repeat. A guest's or a deleted user's post counts as someone else's."""
    return "repost" if author and author == original_author else "repeat"


def pair_rows(
    store: Store,
    log: VerdictLog,
    pairs: Iterable[ListedPair],
    export: str = "",
    *,
    whole_bodies: bool = False,
) -> Iterator[tuple[Any, ...]]:
    """Yield each pair's values for PAIR_COLUMNS. No transaction stays open between batches."""
    with store.reading() as db:
        has_authors, has_replies = views.has_authors(db), replies.exist(db)
    shown = {
        ends: last.verdict.value
        for link, last in log.items()
        if last.verdict in (Verdict.YES, Verdict.RELATED)
        for ends in (link, link[::-1])
    }
    topics: dict[str, tuple[Any, ...]] = {}
    for batch in batched(pairs, PAIRS_PER_BATCH):
        if len(topics) > POSTS_KEPT:
            topics.clear()
        with store.reading() as db:
            missing = {end for pair in batch for end in pair[:2] if end not in topics}
            topics |= _topics(db, missing, whole_bodies)
            answers = replies.answers(db, (pair[1] for pair in batch)) if has_replies else {}
        for question, original, score in batch:
            new, old = topics.get(question), topics.get(original)
            if not new or not old:  # a run may just have removed one
                continue
            title, excerpt, asked, url, author, category, _, closed = new
            old_title, old_excerpt, old_asked, old_url, old_author, old_category = old[:-2]
            old_answered, old_closed = old[-2:]
            verdict = shown.get((question, original), "")
            yield (
                pair_key(question, original), verdict, score, question, original,
                title, old_title, excerpt, old_excerpt, asked, old_asked, url, old_url,
                _kind(author, old_author) if has_authors else "", category, old_category,
                old_answered, old_closed, closed,
                answers[original].excerpt if original in answers else "",
                f"{export}-{verdict}" if verdict else export,
            )  # fmt: skip


def _topics(db: sa.Connection, ids: Set[str], whole_bodies: bool) -> dict[str, tuple[Any, ...]]:
    posts = views.posts(db, ids, None) if whole_bodies else views.posts(db, ids)
    details = views.details(db, ids)
    return {key: post[1:] + details[key] for key, post in posts.items() if key in details}


def describe_pairs(
    store: Store, log: VerdictLog, pairs: Iterable[ListedPair]
) -> Iterator[dict[str, Any]]:
    return (dict(zip(PAIR_COLUMNS, row, strict=True)) for row in pair_rows(store, log, pairs))
