"""Versions of a model, and how each does on the forum's newest verdicts."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dedup.config import Config
from dedup.matching.catalogue import Catalogue
from dedup.matching.matcher import Matcher, Matches
from dedup.models import Model
from dedup.models.model import Adaptation
from dedup.records import Snapshot
from dedup.training import metrics
from dedup.training.labels import Labels
from dedup.training.replay import measure, replay, scores_of

FEWEST_TO_LEARN = 30  # confirmed pairs
HELD_OUT = 0.2


class Check(NamedTuple):
    """One figure on held-out data, for which higher is better."""

    measure: str
    held_out: int
    before: float
    after: float


@dataclass(frozen=True)
class Version:
    weights: dict[str, Any]
    encodings: np.ndarray
    adaptation: Adaptation


class Trials:
    """The verdicts of the `older` questions may be learned from. Those of the `newer` judge."""

    def __init__(self, model: Model, forum: Snapshot, config: Config) -> None:
        self.model, self.forum, self._policy = model, forum, config.policy
        self._matching = config.match.model_copy(update={"rerank": True})
        row_of = {entry.id: row for row, entry in enumerate(forum.entries)}
        self.labels = labels = Labels.of(row_of, forum.verdicts, forum.closures)
        cut = labels.period.start
        if labels.is_duplicate.sum() >= FEWEST_TO_LEARN:
            cut = int(np.quantile(labels.pairs[:, 0], 1 - HELD_OUT))
        self.older, self.newer = range(labels.period.start, cut), range(cut, labels.period.stop)
        self.held_out = labels.among(self.newer)

    def version(self, encodings: np.ndarray, adaptation: Adaptation) -> Version:
        """The model as it is now."""
        return Version(deepcopy(self.model.state_dict()), encodings, adaptation)

    def adopt(self, version: Version) -> None:
        self.model.load_state_dict(version.weights)
        self.model.blueprint.adaptation = version.adaptation

    def replay(self, version: Version, rows: np.ndarray) -> Matches:
        self.adopt(version)
        catalogue = Catalogue.of(self.forum.entries, version.encodings, self.model, self._policy)
        return replay(Matcher(catalogue, self.forum.verdicts, self._matching), rows)

    def scores(self, version: Version, labels: Labels) -> np.ndarray:
        return scores_of(self.replay(version, np.unique(labels.pairs[:, 0])), labels.pairs)

    def merit(self, version: Version) -> float:
        held = self.held_out
        if not held.is_duplicate.any():
            return 0
        if self.labels.are_reviews:
            # The unjudged pairs would favour the model whose queue the moderators saw.
            return metrics.average_precision(self.scores(version, held), held.is_duplicate)
        matches = self.replay(version, np.array(self.newer))
        return measure(matches, self.labels, self.model.threshold).average_precision

    def check(self, before: float, after: float) -> Check:
        among = "among the judged pairs" if self.labels.are_reviews else "of the queue"
        return Check(f"average precision {among}", len(self.held_out), before, after)
