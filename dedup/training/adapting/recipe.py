"""Adapt a model step by step. A step that does not help on held-out data is taken back."""

import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dedup.config import Config
from dedup.matching.catalogue import Catalogue
from dedup.matching.matcher import NO_CANDIDATE, Matcher, Matches
from dedup.models import Model
from dedup.models.distilled import DistilledModel
from dedup.models.encoder import bare_texts
from dedup.models.model import Adaptation
from dedup.probability import Calibration, calibrate, has_both_kinds, logit
from dedup.records import IDENTICAL, Snapshot
from dedup.text.lexicon import Lexicon
from dedup.training import metrics
from dedup.training.adapting.from_labels import FEWEST_DUPLICATES, learn_from_labels
from dedup.training.adapting.from_text import FEWEST_TEXTS, Check, learn_from_text
from dedup.training.adapting.pupils import pupil_of
from dedup.training.adapting.weighing import fit_weights, rescaled, same_queue, unweighed
from dedup.training.distilled.teacher import Teacher
from dedup.training.labels import Labels
from dedup.training.replay import encode_all, measure, replay, scores_of

log = logging.getLogger(__name__)

FEWEST_TO_LEARN = 30  # confirmed pairs
FEWEST_TO_OVERRULE = 30  # held-out ones, before they may take back what the text taught
HELD_OUT = 0.2
QUEUE_SAMPLE = 2000
EVEN_ODDS = 0.5


@dataclass(frozen=True)
class Step:
    name: str
    check: Check
    is_kept: bool


@dataclass
class Progress:
    """What an adaptation tried, and what came of it."""

    steps: list[Step] = field(default_factory=list)
    overall: Check | None = None  # on the newest verdicts
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Version:
    weights: dict[str, Any]
    encodings: np.ndarray
    adaptation: Adaptation


class Adapting:
    def __init__(
        self, model: Model, forum: Snapshot, lexicon: Lexicon, encodings: np.ndarray, config: Config
    ) -> None:
        self._model, self._forum, self._lexicon = model, forum, lexicon
        self._config = config.model_copy(
            update={"match": config.match.model_copy(update={"rerank": True})}
        )
        row_of = {entry.id: row for row, entry in enumerate(forum.entries)}
        self._labels = labels = Labels.of(row_of, forum.verdicts, forum.closures)
        self._can_learn = labels.is_duplicate.sum() >= FEWEST_TO_LEARN
        cut = int(np.quantile(labels.pairs[:, 0], 1 - HELD_OUT)) if self._can_learn else 0
        self._older = range(labels.period.start, max(cut, labels.period.start))
        self._newer = range(self._older.stop, labels.period.stop)
        self._first = self._now(encodings, unweighed(model.name))
        self._version = self._before_tuning = self._first
        self._progress = Progress()

    def run(self, teacher: Callable[[], Teacher | None]) -> Progress:
        """Leave the model at its best version."""
        self._merit = before = self._judge(self._version)
        self._from_text(teacher)
        if self._can_learn and self._older:
            self._from_verdicts()
        elif len(self._labels):
            self._progress.notes.append(
                f"It takes {FEWEST_TO_LEARN} confirmed pairs to learn from verdicts, and the store "
                f"has {self._labels.is_duplicate.sum()}."
            )
        if self._held_out:
            self._progress.overall = self._check(before, self._merit)
        self._adopt(replace(self._version, adaptation=self._scaled()))
        if self._model.adaptation and self._model.adaptation.is_calibrated:
            self._model.blueprint.threshold = EVEN_ODDS
        return self._progress

    def _from_text(self, teacher: Callable[[], Teacher | None]) -> None:
        model, texts, train = self._model, self._forum.texts, self._config.train
        if type(model) is not DistilledModel:
            self._progress.notes.append(f"{model.name} learns from verdicts, not from text alone.")
            return
        bare = bare_texts(texts, self._lexicon)
        if len(set(bare)) < FEWEST_TEXTS:
            self._progress.notes.append(f"It takes {FEWEST_TEXTS} questions to learn from text.")
            return
        if not (check := learn_from_text(model, bare, teacher(), train.epochs, train.seed)):
            self._progress.notes.append(
                "Titles without bodies teach nothing, but through a teacher."
            )
            return
        version = self._now(encode_all(model, texts, self._lexicon), self._version.adaptation)
        merit = self._judge(version)
        if self._held_out >= FEWEST_TO_OVERRULE:
            check = self._check(self._merit, merit)
        self._decide("the forum's text", version, check, merit)

    def _from_verdicts(self) -> None:
        labels, earlier = self._labels.among(self._older), self._version
        # The weights are fitted before the tower sees these pairs, or they would trust it too much.
        matches = self._replay(earlier, np.array(self._older))
        newest = self._forum.entries[self._older.stop - 1]
        adaptation = fit_weights(self._model.name, matches, labels)
        adaptation.learned_until = newest.id, newest.created_at
        self._before_tuning = replace(earlier, adaptation=adaptation)
        self._try("verdicts, for the classifier", self._before_tuning)

        pupil = pupil_of(self._model, self._forum, self._lexicon, earlier.encodings)
        if pupil and labels.is_duplicate.sum() >= FEWEST_DUPLICATES:
            vectors = self._model.vectors(earlier.encodings)
            learn_from_labels(pupil, vectors, matches, labels, self._config.train.seed)
            self._try("verdicts, for the tower", self._now(pupil.encodings(), adaptation))

    def _try(self, name: str, version: _Version) -> None:
        merit = self._judge(version)
        self._decide(name, version, self._check(self._merit, merit), merit)

    def _decide(self, name: str, version: _Version, check: Check, merit: float) -> None:
        step = Step(name, check, is_kept=check.after > check.before)
        log.info("From %s: %.3f before, %.3f after.", name, check.before, check.after)
        self._progress.steps.append(step)
        if step.is_kept:
            self._version, self._merit = version, merit
        self._adopt(self._version)

    @property
    def _held_out(self) -> int:
        return int(self._labels.among(self._newer).is_duplicate.sum())

    def _judge(self, version: _Version) -> float:
        if not self._held_out:
            return 0
        if not self._labels.are_reviews:
            matches = self._replay(version, np.array(self._newer))
            return measure(matches, self._labels, EVEN_ODDS).average_precision
        # The unjudged pairs would favour the model whose queue the moderators saw.
        held = self._labels.among(self._newer)
        return metrics.average_precision(self._scores(version, held), held.is_duplicate)

    def _check(self, before: float, after: float) -> Check:
        among = "among the judged pairs" if self._labels.are_reviews else "of the queue"
        return Check(
            f"average precision {among}", len(self._labels.among(self._newer)), before, after
        )

    def _scaled(self) -> Adaptation:
        """With scores that are probabilities, or else as many flagged as before."""
        version, labels = self._version, self._labels
        if labels.is_reviewed.any():
            scores = self._scores(version, labels)
            if version.adaptation.learned_until:  # a tower's scores of its own lessons flatter it
                is_lesson = labels.pairs[:, 0] < self._older.stop
                scores[is_lesson] = self._scores(self._before_tuning, labels)[is_lesson]
            usable = labels.is_reviewed & (scores != NO_CANDIDATE) & (scores < IDENTICAL)
            if has_both_kinds(labels.is_duplicate[usable]):
                line = calibrate(logit(scores[usable]), labels.is_duplicate[usable])
                return rescaled(version.adaptation, line).model_copy(update={"is_calibrated": True})
        if version is self._first:
            return version.adaptation
        rows = np.arange(0, labels.size, labels.size // QUEUE_SAMPLE + 1)
        before, after = (self._replay(some, rows) for some in (self._first, version))
        line = same_queue(before, after, self._model.threshold)
        # Closures miss duplicates, so the odds that they teach are too low, and never too high.
        edge = logit(np.array(self._model.threshold))
        is_too_low = version.adaptation.learned_until and line(edge) < edge
        return rescaled(version.adaptation, Calibration() if is_too_low else line)

    def _scores(self, version: _Version, labels: Labels) -> np.ndarray:
        return scores_of(self._replay(version, np.unique(labels.pairs[:, 0])), labels.pairs)

    def _replay(self, version: _Version, rows: np.ndarray) -> Matches:
        self._adopt(version)
        forum, config = self._forum, self._config
        catalogue = Catalogue(forum.entries, version.encodings, self._model, config.policy)
        return replay(Matcher(catalogue, forum.verdicts, config.match), rows)

    def _now(self, encodings: np.ndarray, adaptation: Adaptation) -> _Version:
        return _Version(deepcopy(self._model.state_dict()), encodings, adaptation)

    def _adopt(self, version: _Version) -> None:
        self._model.load_state_dict(version.weights)
        self._model.blueprint.adaptation = version.adaptation
