"""Versions of a model during adaptation: validating them, and calibrating their scores."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from dedup.config import Config
from dedup.evaluation.backtest import match_all, queue_ranking, scores_of
from dedup.evaluation.labels import Labels
from dedup.models.base import Model
from dedup.models.info import Adaptation
from dedup.records import IDENTICAL, Snapshot
from dedup.retrieval.corpus import Corpus
from dedup.scoring.calibration import Calibration, calibrate, has_both_classes, logit, sigmoid
from dedup.scoring.features import rescaled
from dedup.scoring.matcher import NO_CANDIDATE, Matcher, Matches
from dedup.scoring.metrics import Ranking, gain_interval
from dedup.scoring.refit import QUEUE_SHARES
from dedup.text.tfidf import CorpusStats
from dedup.training.finetune import Comparison

MIN_CONFIRMED = 30  # confirmed pairs
VALIDATION_SHARE = 0.2

QUEUE_SAMPLE = 2000
MAX_LOGIT = 7  # above it, stored scores run out of decimals and tie
CALIBRATED_THRESHOLDS = 0.1, 0.5


@dataclass(frozen=True)
class Version:
    weights: dict[str, Any]
    records: np.ndarray
    adaptation: Adaptation


class Validator:
    """Splits the verdicts by time: those on `older` questions train, and `newer` ones validate."""

    def __init__(self, model: Model, forum: Snapshot, stats: CorpusStats, config: Config) -> None:
        self._stats = stats
        self.model, self.forum, self._policy = model, forum, config.policy
        self._matching = config.match.model_copy(update={"rerank": True})
        row_of = {entry.id: row for row, entry in enumerate(forum.entries)}
        self.labels = labels = Labels.of(row_of, forum.verdicts, forum.closures)
        cut = labels.period.start
        if labels.is_duplicate.sum() >= MIN_CONFIRMED:
            cut = int(np.quantile(labels.pairs[:, 0], 1 - VALIDATION_SHARE))
        self.older, self.newer = range(labels.period.start, cut), range(cut, labels.period.stop)
        self.held_out = labels.among(self.newer)

    def version(self, records: np.ndarray, adaptation: Adaptation) -> Version:
        """Take a copy of the model as it is now."""
        return Version(deepcopy(self.model.state_dict()), records, adaptation)

    def load(self, version: Version) -> None:
        self.model.load_state_dict(version.weights)
        self.model.config.adaptation = version.adaptation

    def backtest(self, version: Version, rows: np.ndarray) -> Matches:
        self.load(version)
        corpus = Corpus.of(self.forum.entries, version.records, self.model, self._policy)
        return match_all(Matcher(corpus, self._stats, self.forum.verdicts, self._matching), rows)

    def scores(self, version: Version, labels: Labels) -> np.ndarray:
        return scores_of(self.backtest(version, np.unique(labels.pairs[:, 0])), labels.pairs)

    def ranking(self, version: Version) -> Ranking:
        """Rank the held-out verdicts by this version's scores."""
        held, truth = self.held_out, self.held_out.is_duplicate
        if not truth.any():
            return Ranking(np.zeros(len(truth)), truth, truth)
        if self.labels.are_reviews:
            # The unjudged pairs would favour the model whose queue the moderators saw.
            return Ranking(self.scores(version, held), truth, truth)
        return queue_ranking(self.backtest(version, np.array(self.newer)), self.labels)

    def compare(self, before: Ranking, after: Ranking) -> Comparison:
        among = "among the judged pairs" if self.labels.are_reviews else "of the queue"
        return Comparison(
            f"average precision {among}",
            len(self.held_out),
            before.average_precision(),
            after.average_precision(),
            gain_interval(before, after),
        )


def calibrate_adaptation(
    validator: Validator, best: Version, untuned: Version, base: Version
) -> tuple[Adaptation, float]:
    """Rescale the adaptation's scores, in the same order, and return it with its threshold.

    `untuned` is the best version with a tower that has seen no verdicts.
    """
    threshold = validator.model.threshold
    matched = Calibration() if best is base else _quantile_matching(validator, best, base)
    platt = _platt_scaling(validator, best, untuned)
    if platt is None:
        return rescaled(best.adaptation, matched), threshold
    # A few strict verdicts must not empty the queue, so it stays at least as long as it was.
    as_long = sigmoid(platt((logit(np.array(threshold)) - matched.shift) / matched.slope))
    adaptation = rescaled(best.adaptation, platt).model_copy(update={"is_calibrated": True})
    return adaptation, round(float(as_long.clip(*CALIBRATED_THRESHOLDS)), 2)


def _platt_scaling(validator: Validator, version: Version, untuned: Version) -> Calibration | None:
    """Fit the scores to the reviews, or return None without reviews of both kinds."""
    labels = validator.labels
    if not has_both_classes(labels.is_duplicate[labels.is_reviewed]):
        return None
    scores = validator.scores(version, labels)
    if version is not untuned:  # a tower's scores on its own training pairs are inflated
        is_training = labels.pairs[:, 0] < validator.newer.start
        scores[is_training] = validator.scores(untuned, labels)[is_training]
    usable = labels.is_reviewed & (scores != NO_CANDIDATE) & (scores < IDENTICAL)
    truth = labels.is_duplicate[usable]
    return calibrate(logit(scores[usable]), truth) if has_both_classes(truth) else None


def _quantile_matching(validator: Validator, version: Version, base: Version) -> Calibration:
    """Rescale the scores, so that the model's threshold flags about as many questions as before."""
    size, threshold = validator.labels.size, logit(np.array(validator.model.threshold))
    rows = np.arange(0, size, size // QUEUE_SAMPLE + 1)
    queues = (validator.backtest(some, rows) for some in (base, version))
    old, new = (logit(found.scores[found.is_best & found.is_scored]) for found in queues)
    if not len(old):
        return Calibration()
    share = np.clip(np.mean(old >= threshold), *QUEUE_SHARES)
    wanted, edge = (float(np.quantile(logits, 1 - share)) for logits in (old, new))
    if version.adaptation.learned_until and edge > wanted:
        # Closures miss duplicates, so the odds fitted to them may be too low, but not too high.
        return Calibration()
    slope = min(1, max(1, MAX_LOGIT - wanted) / max(1, new.max() - edge))
    return Calibration(slope, wanted - slope * edge)
