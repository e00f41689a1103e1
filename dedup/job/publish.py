"""Make a run's pairs public, choose the threshold, and cluster them, all in one transaction."""

from collections.abc import Set
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from dedup.clustering.stored import queue_length, update_clusters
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
from dedup.store import metadata, questions, results, verdicts, views
from dedup.store.metadata import Metadata
from dedup.store.verdicts import VerdictLog

INCREMENTAL_SHARE = 0.2  # of the forum; after more changes, clustering all of it is as quick
TOO_FEW_REVIEWS = (
    f"A precision needs {MIN_PER_CLASS} confirmed and {MIN_PER_CLASS} rejected pairs, reviewed "
    "by moderators and still among the model's candidates."
)


class ThresholdSpec(NamedTuple):
    """What the operator asked for: one of the two, or neither."""

    threshold: float | None
    precision: float | None


class Threshold(NamedTuple):
    value: float
    precision: float | None = None  # the one asked for, if it chose the value
    warnings: tuple[str, ...] = ()


class Published(NamedTuple):
    threshold: Threshold
    clusters: int
    flagged: int  # the pairs that await a verdict


def threshold_spec(
    config: MatchConfig, previous: Metadata, model: ModelInfo, log: VerdictLog
) -> ThresholdSpec:
    """What is named now holds from now on. Otherwise, what was named last."""
    if config.precision and not model.is_calibrated:
        labels = np.array(list(log.reviewed().values()), bool)
        if not has_both_classes(labels):
            raise InputError(
                f"{TOO_FEW_REVIEWS} Import a reviewed export first, or give --threshold instead."
            )
    if config.threshold or config.precision:
        return ThresholdSpec(config.threshold, config.precision)
    return ThresholdSpec(previous.named_threshold, previous.named_precision)


def publish(
    db: sa.Connection,
    model: ModelInfo,
    spec: ThresholdSpec,
    previous: Metadata,
    log: VerdictLog,
    *,
    forum_size: int,
    closures: Set[Link] | None,
) -> Published:
    """`closures` are the duplicates that the forum has recorded, if it keeps such a record."""
    unpublished = questions.count(db, *questions.UNPUBLISHED)
    is_incremental = unpublished <= INCREMENTAL_SHARE * forum_size
    changed = _about_to_change(db, log, previous.threshold) if is_incremental else set()
    has_authors = views.has_authors(db)
    if unpublished:
        results.publish_pairs(db)
    if closures is not None:
        log, links = verdicts.follow_source(db, log, closures)
        changed.update(*links)
    threshold = _choose_threshold(db, model, spec, log)
    results.set_threshold(db, threshold.value)
    metadata.save(db, has_authors=has_authors, full=None)
    is_incremental &= threshold.value == previous.threshold
    binding = verdicts.binding(db, log)
    clusters = update_clusters(db, binding, threshold.value, changed if is_incremental else None)
    return Published(threshold, clusters, queue_length(db, binding, threshold.value))


def _about_to_change(db: sa.Connection, log: VerdictLog, threshold: float) -> set[str]:
    """The unpublished questions, and those that their old pairs and verdicts link them to."""
    changed = set(questions.ids(db, *questions.UNPUBLISHED))
    links = [pair[:2] for pair in results.flagged(db, threshold, changed)]
    links += [link for link in log.in_force() if not changed.isdisjoint(link)]
    return changed.union(*links)


def _choose_threshold(
    db: sa.Connection, model: ModelInfo, spec: ThresholdSpec, log: VerdictLog
) -> Threshold:
    if not spec.precision:
        return Threshold(spec.threshold or model.threshold)
    scores, labels = _reviewed_scores(db, model, log.reviewed())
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
    """Without exact duplicates, which no model scored, or pairs that this one was trained on."""
    judged = [
        (pair.score, reviewed[link])
        for pair, asked in views.pairs_of(db, {end for link in reviewed for end in link})
        if (link := Link.between(*pair[:2])) in reviewed
        and pair.score < IDENTICAL
        and not model.has_learned_from(pair.question_id, asked)
    ]
    scores, labels = np.array(judged).reshape(-1, 2).T
    return scores, labels.astype(bool)
