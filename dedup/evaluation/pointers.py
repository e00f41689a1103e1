"""Backtest the suggestions on the forum's own pointers, which need no moderator's verdict.

The stored suggestions are a backtest already: each was scored from what the forum held when its
question was asked, by weights that had learned only from earlier pointers.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass

import sqlalchemy as sa

from dedup.records import Pair
from dedup.store import metadata, open_store, replies, results, suggestions

RANKS = 1, 3, suggestions.KEPT


@dataclass(frozen=True)
class PointerBacktest:
    model: str  # of the last run, whose suggestions these are
    questions: int  # that a helper pointed to an older topic
    hits: dict[str, float]  # the share with such a topic among their best 1, 3 and 10 suggestions
    duplicate_hits: dict[str, float]  # the same among their best 1 and 3 pairs
    strong: int  # the questions whose best suggestion scores high enough for a notice
    strong_hits: int  # those of them that were pointed to that very topic
    fitted_to: int  # the labelled questions behind today's weights; 0 for the shipped ones


def backtest_pointers(store_url: str) -> PointerBacktest | None:
    """None if the forum has no pointers, or no run has made suggestions from them yet."""
    with open_store(store_url) as store, store.reading() as db:
        return _backtest(db)


def _backtest(db: sa.Connection) -> PointerBacktest | None:
    stored, targets = metadata.load(db), defaultdict(set)
    for question, original, _ in replies.pointers(db):
        targets[question].add(original)
    if not (targets and stored.suggests_by_replies):
        return None
    suggested = suggestions.of_questions(db, targets)
    paired = suggestions.best_first(targets, results.pairs_from(db, targets))
    best = [pairs[0] for pairs in suggested.values() if pairs]
    strong = [pair for pair in best if pair.score >= suggestions.STRONG]
    last_fit = (stored.suggestion_fits or [{}])[-1]
    return PointerBacktest(
        model=stored.model or "",
        questions=len(targets),
        hits=_hits(suggested, targets, RANKS),
        duplicate_hits=_hits(paired, targets, RANKS[:2]),
        strong=len(strong),
        strong_hits=sum(pair.original_id in targets[pair.question_id] for pair in strong),
        fitted_to=last_fit["labels"] if last_fit.get("weights") else 0,
    )


def _hits(
    ranked: Mapping[str, list[Pair]], targets: Mapping[str, Set[str]], ranks: Iterable[int]
) -> dict[str, float]:
    def is_hit(question: str, rank: int) -> bool:
        return any(pair.original_id in targets[question] for pair in ranked[question][:rank])

    return {
        f"hit@{rank}": round(sum(is_hit(key, rank) for key in targets) / len(targets), 4)
        for rank in ranks
    }
