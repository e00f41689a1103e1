"""[learn] auto: refit the linear layer as moderators' verdicts come, from stored features alone.

The weights are in the store and not in the model, so no text is encoded again. Only the newest
questions are scored again; the new scores are put on the scale of those that stay.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dedup.config import Config
from dedup.errors import InputError
from dedup.models.base import Adaptation, Model
from dedup.records import Learning, Link, Verdicts
from dedup.retrieval.question_index import QuestionIndex
from dedup.scoring.features import FEATURES, STORED_DTYPE, text_alone
from dedup.scoring.refit import RECENT_QUESTIONS, Examples, on_scale_of, refit
from dedup.store import Store, features, metadata, questions
from dedup.store.features import PairFeatures


def check_learning(config: Config) -> None:
    if config.learn.auto and not config.match.rerank:
        raise InputError(
            "match.rerank = false turns off the classifier, which learn.auto refits. "
            "Remove one of the two."
        )


def prepare_learning(
    store: Store, index: QuestionIndex, model: Model, reviewed: Verdicts
) -> Adaptation:
    """Returns the weights to match with. Questions whose features are needed are marked stale."""
    state = store.load_metadata().learned
    with store.writing() as db:
        if not state or state["model"] != model.fingerprint:
            state = {"model": model.fingerprint, "adaptation": None, "tried": 0}
            features.clear(db)
            metadata.save(db, learned=state)
        questions.mark_stale(db, features.lacking(db, _ends(reviewed).union(_recent(index))))
    return Adaptation(**state["adaptation"]) if state["adaptation"] else _own_weights(model)


def learn(
    store: Store,
    index: QuestionIndex,
    model: Model,
    in_use: Adaptation,
    reviewed: Verdicts,
    threshold: float,
) -> tuple[Learning, Adaptation | None]:
    """Returns any better weights too. The newest questions then wait to be matched with them."""
    state: dict[str, Any] = store.load_metadata().learned or {}
    with store.reading() as db:
        rows = [row for row in features.load(db, _ends(reviewed)) if _link(row) in reviewed]
    examples = Examples(
        _matrix(rows),
        np.array([reviewed[_link(row)] for row in rows], bool),
        _questions(rows),
        np.array([not row.is_fitted for row in rows], bool),
    )
    new = int(examples.is_new.sum())
    with store.reading() as db:
        recent = features.load(db, _recent(index)) if examples.are_enough(state["tried"]) else []
    if not recent:
        return Learning("waiting", len(rows), new), None

    start = _own_weights(model)
    before, after, interval, fitted = refit(start, in_use, examples)
    with store.writing() as db:
        if not fitted:
            metadata.save(db, learned=state | {"tried": new})
            return Learning("discarded", len(rows), new, before, after, interval), None
        fitted = on_scale_of(start, fitted, threshold, _matrix(recent), _questions(recent))
        metadata.save(db, learned=state | {"adaptation": fitted.model_dump(), "tried": 0})
        features.mark_fitted(db, rows)
        questions.mark_stale(db, _recent(index))
    return Learning("kept", len(rows), new, before, after, interval, fitted.weights), fitted


def _own_weights(model: Model) -> Adaptation:
    return model.adaptation or text_alone(model.name)


def _recent(index: QuestionIndex) -> list[str]:
    return index.ids_of(np.arange(max(len(index) - RECENT_QUESTIONS, 0), len(index)))


def _ends(verdicts: Verdicts) -> set[str]:
    return {end for link in verdicts for end in link}


def _link(row: PairFeatures) -> Link:
    return Link.between(row.question_id, row.original_id)


def _matrix(rows: Sequence[PairFeatures]) -> np.ndarray:
    values = np.frombuffer(b"".join(row.data for row in rows), STORED_DTYPE)
    return values.reshape(-1, len(FEATURES))


def _questions(rows: Sequence[PairFeatures]) -> np.ndarray:
    return np.array([row.question_id for row in rows], str)
