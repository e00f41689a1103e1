"""The stored pairs' features, which [learn] auto is fitted to. They hold no text.

Those of a judged or exported pair stay as they were, and outlive its questions.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import sqlalchemy as sa

from dedup.records import Link
from dedup.store import bulk
from dedup.store.schema import State, exported, pair_features, questions, verdicts

QUESTION, ORIGINAL = pair_features.c["question_id", "original_id"]


class PairFeatures(NamedTuple):
    question_id: str
    original_id: str
    data: bytes
    is_fitted: bool = False  # whether the weights in use were fitted to its verdict

    @property
    def link(self) -> Link:
        return Link.between(self.question_id, self.original_id)


def load(db: sa.Connection, ids: Iterable[str]) -> list[PairFeatures]:
    """Return the saved features of these questions' pairs with older ones."""
    return sorted(map(PairFeatures._make, bulk.select(db, pair_features.select(), QUESTION, ids)))


def replace(db: sa.Connection, ids: Collection[str], found: Iterable[PairFeatures]) -> None:
    """Save new features for these questions. A pair that was sent or judged keeps its old ones."""
    bulk.delete(db, QUESTION, ids, _is_unseen())
    kept = set(map(tuple, bulk.select(db, sa.select(QUESTION, ORIGINAL), QUESTION, ids)))
    bulk.insert(db, pair_features, (row for row in found if row[:2] not in kept))


def forget_removed(db: sa.Connection) -> None:
    removed = sa.select(questions.c.id).where(questions.c.state == State.REMOVED)
    db.execute(pair_features.delete().where(QUESTION.in_(removed), _is_unseen()))


def mark_fitted(db: sa.Connection, rows: Iterable[PairFeatures]) -> None:
    one = pair_features.update().where(sa.bindparam("q") == QUESTION, sa.bindparam("o") == ORIGINAL)
    keys = [{"q": row.question_id, "o": row.original_id} for row in rows if not row.is_fitted]
    bulk.execute(db, one.values(is_fitted=True), keys)


def _is_unseen() -> sa.ColumnElement[bool]:
    """Return the condition that no moderator has judged a pair, or been sent it."""
    return sa.and_(
        *(
            ~sa.exists().where(table.c.first_id == one, table.c.second_id == other)
            for table in (verdicts, exported)
            for one, other in ((QUESTION, ORIGINAL), (ORIGINAL, QUESTION))
        )
    )
