"""The score from which a pair is flagged: the model's own, a named one, or one for a precision."""

from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from dedup.config import MatchConfig
from dedup.errors import InputError
from dedup.models.info import ModelInfo
from dedup.records import IDENTICAL, Link, Verdicts
from dedup.scoring.calibration import (
    MIN_PER_CLASS,
    calibrate,
    has_both_classes,
    logit,
    threshold_for,
)
from dedup.store import Store, views
from dedup.store.metadata import Metadata
from dedup.store.verdicts import MODERATOR, VerdictLog

TOO_FEW_REVIEWS = (
    f"A precision needs {MIN_PER_CLASS} confirmed and {MIN_PER_CLASS} rejected pairs, reviewed "
    "by moderators and still among the model's candidates."
)


class ThresholdSpec(NamedTuple):
    """What the operator asked for: a threshold, a precision, or neither."""

    threshold: float | None
    precision: float | None
    warnings: tuple[str, ...] = ()


class Threshold(NamedTuple):
    value: float
    precision: float | None = None  # the one asked for, if it chose the value
    warnings: tuple[str, ...] = ()


def threshold_spec(
    config: MatchConfig, previous: Metadata, model: ModelInfo, store: Store
) -> ThresholdSpec:
    """Return the threshold or precision that this run names, or else the one named last."""
    if config.precision and not model.is_calibrated:
        labels = np.array(list(store.load_verdicts().in_force(MODERATOR).values()), bool)
        if not has_both_classes(labels):
            raise InputError(
                f"{TOO_FEW_REVIEWS} Import a reviewed export first, or give --threshold instead."
            )
    if config.threshold == "default" or config.precision:
        return ThresholdSpec(None, config.precision)
    named = previous.named_threshold
    if not named or config.threshold not in (None, named):
        return ThresholdSpec(
            config.threshold, None if config.threshold else previous.named_precision
        )

    # Each model's scores have a scale of their own.
    if previous.model != model.name and not config.threshold:
        warning = (
            f"The threshold {named:g} was named for the model {previous.model}, so {model.name}'s "
            f"own, {model.threshold:g}, holds now. To choose another, give --threshold."
        )
        return ThresholdSpec(None, None, (warning,))
    if previous.inputs.get("records", {}).get("model", model.fingerprint) != model.fingerprint:
        warning = (
            f"The threshold {named:g} was named for another model, or for older weights. It still "
            f"holds. The threshold of {model.name} is {model.threshold:g}: for that, give "
            "--threshold default, and remove any threshold from the config."
        )
        return ThresholdSpec(named, None, (warning,))
    return ThresholdSpec(named, None)


def choose_threshold(
    db: sa.Connection, model: ModelInfo, spec: ThresholdSpec, log: VerdictLog
) -> Threshold:
    if not spec.precision:
        return Threshold(spec.threshold or model.threshold)
    scores, labels = _reviewed_scores(db, model, log.in_force(MODERATOR))
    if not model.is_calibrated and not has_both_classes(labels):
        warning = f"{TOO_FEW_REVIEWS} The model's own threshold holds meanwhile."
        return Threshold(model.threshold, None, (warning,))
    calibration = calibrate(logit(scores), labels)
    if found := threshold_for(spec.precision, np.array(views.scores(db)), calibration):
        return Threshold(found, spec.precision)
    warning = (
        f"By the verdicts, no threshold gives a precision of {spec.precision:g}, so only equal "
        "texts are flagged. Ask for less, or do `dedup train`."
    )
    return Threshold(IDENTICAL, spec.precision, (warning,))


def _reviewed_scores(
    db: sa.Connection, model: ModelInfo, reviewed: Verdicts
) -> tuple[np.ndarray, np.ndarray]:
    """Return the reviewed pairs' scores and labels.

    Exact copies are left out, since no model scored them, and so are the pairs that this model was
    trained on.
    """
    judged = [
        (pair.score, reviewed[link])
        for pair, asked in views.pairs_of(db, {end for link in reviewed for end in link})
        if (link := Link.between(*pair[:2])) in reviewed
        and pair.score < IDENTICAL
        and not model.has_learned_from(pair.question_id, asked)
    ]
    scores, labels = np.array(judged).reshape(-1, 2).T
    return scores, labels.astype(bool)
