"""[learn] auto: refit the linear layer as moderators' verdicts come, from stored features alone.

The weights are in the store and not in the model, so no text is encoded again.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dedup.job.context import Job
from dedup.records import Learning
from dedup.scoring.features import FEATURES, STORED_DTYPE, text_alone
from dedup.scoring.refit import RECENT_QUESTIONS, Examples, on_scale_of, refit
from dedup.scoring.settings import learned_weights, reviewed_features, verdicts_digest
from dedup.store import features, metadata, questions
from dedup.store.features import PairFeatures


def learn(job: Job) -> bool:
    """Returns whether it kept new weights, with which the next plan has every question scored."""
    store, model, summary = job.store, job.models.info, job.summary
    reviewed = job.verdicts.reviewed()
    with store.reading() as db:
        stored = metadata.load(db)
        in_use = learned_weights(db, job.config, stored, model.fingerprint, reviewed)
        rows = reviewed_features(db, reviewed)
    state: dict[str, Any] = {"model": model.fingerprint, "adaptation": None, "tried": 0}
    if stored.learned and stored.learned["model"] == model.fingerprint:
        state = stored.learned
    examples = Examples(
        _matrix(rows),
        np.array([reviewed[row.link] for row in rows], bool),
        _questions(rows),
        np.array([not (in_use and row.is_fitted) for row in rows], bool),
    )
    new, recent = int(examples.is_new.sum()), []
    if examples.are_enough(state["tried"]):
        with store.reading() as db:
            newest = questions.oldest_first(db)[-RECENT_QUESTIONS:]
            recent = features.load(db, (entry.id for entry in newest))
    if not recent:
        summary.learning = Learning("waiting", len(rows), new)
        return False

    start = model.adaptation or text_alone(model.name)
    before, after, interval, fitted = refit(start, in_use or start, examples)
    with store.writing() as db:
        if not fitted:
            metadata.save(db, learned=state | {"tried": new})
            summary.learning = Learning("discarded", len(rows), new, before, after, interval)
            return False
        threshold = stored.named_threshold or model.threshold
        fitted = on_scale_of(start, fitted, threshold, _matrix(recent), _questions(recent))
        adaptation, verdicts = fitted.model_dump(mode="json"), verdicts_digest(rows, reviewed)
        state |= {"adaptation": adaptation, "verdicts": verdicts, "tried": 0}
        metadata.save(db, learned=state)
        features.mark_fitted(db, rows)
    summary.learning = Learning("kept", len(rows), new, before, after, interval, fitted.weights)
    return True


def _matrix(rows: Sequence[PairFeatures]) -> np.ndarray:
    values = np.frombuffer(b"".join(row.data for row in rows), STORED_DTYPE)
    return values.reshape(-1, len(FEATURES))


def _questions(rows: Sequence[PairFeatures]) -> np.ndarray:
    return np.array([row.question_id for row in rows], str)
