"""Adapt a model step by step. A step that does not help on held-out data is taken back."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from dedup.config import Config
from dedup.models import Model
from dedup.models.distilled import DistilledModel
from dedup.models.encoder import bare_texts
from dedup.models.model import Adaptation
from dedup.records import Snapshot
from dedup.text.lexicon import Lexicon
from dedup.training.adapting.from_labels import FEWEST_DUPLICATES, learn_from_labels
from dedup.training.adapting.from_text import FEWEST_TEXTS, learn_from_text
from dedup.training.adapting.pupils import pupil_of
from dedup.training.adapting.scaling import scale
from dedup.training.adapting.trials import FEWEST_TO_LEARN, Check, Trials, Version
from dedup.training.adapting.weighing import fit_weights
from dedup.training.distilled.teacher import Teacher
from dedup.training.replay import encode_all

log = logging.getLogger(__name__)

FEWEST_TO_OVERRULE = 30  # held-out duplicates, before they may take back what the text taught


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


class Adapting:
    def __init__(
        self, model: Model, forum: Snapshot, lexicon: Lexicon, encodings: np.ndarray, config: Config
    ) -> None:
        self._model, self._forum, self._lexicon, self._config = model, forum, lexicon, config.train
        self._trials, self._progress = Trials(model, forum, config), Progress()
        text_alone = Adaptation(base=model.name, weights={"text": 1}, bias=0)
        self._best = self._trials.version(encodings, text_alone)
        self._merit = self._trials.merit(self._best)

    def run(self, teacher: Callable[[], Teacher | None]) -> Progress:
        """Leave the model at its best version."""
        trials, base, before = self._trials, self._best, self._merit
        self._from_text(teacher)
        untuned = self._from_verdicts()
        if trials.held_out.is_duplicate.any():
            self._progress.overall = trials.check(before, self._merit)

        adaptation, self._model.blueprint.threshold = scale(trials, self._best, untuned, base)
        trials.adopt(replace(self._best, adaptation=adaptation))
        return self._progress

    def _from_text(self, teacher: Callable[[], Teacher | None]) -> None:
        model, trials, note = self._model, self._trials, self._progress.notes.append
        if type(model) is not DistilledModel:
            note(f"{model.name} learns from verdicts, not from text alone.")
        elif len(set(bare := bare_texts(self._forum.texts, self._lexicon))) < FEWEST_TEXTS:
            note(f"It takes {FEWEST_TEXTS} questions to learn from text.")
        elif check := learn_from_text(
            model, bare, teacher(), self._config.epochs, self._config.seed
        ):
            encodings = encode_all(model, self._forum.texts, self._lexicon)
            can_overrule = trials.held_out.is_duplicate.sum() >= FEWEST_TO_OVERRULE
            version = trials.version(encodings, self._best.adaptation)
            self._try("the forum's text", version, None if can_overrule else check)
        else:
            note("Titles without bodies teach nothing, but through a teacher.")

    def _from_verdicts(self) -> Version:
        """Returns the best version as it was before its tower saw any verdict."""
        trials, earlier = self._trials, self._best
        if not trials.older:
            if len(trials.labels):
                self._progress.notes.append(
                    f"It takes {FEWEST_TO_LEARN} confirmed pairs to learn from verdicts, and the "
                    f"store has {trials.labels.is_duplicate.sum()}."
                )
            return earlier
        # The weights are fitted before the tower sees these pairs, or they would trust it too much.
        labels = trials.labels.among(trials.older)
        matches = trials.replay(earlier, np.array(trials.older))
        newest = self._forum.entries[trials.older[-1]]
        adaptation = fit_weights(self._model.name, matches, labels)
        adaptation.learned_until = newest.id, newest.created_at
        weighed = replace(earlier, adaptation=adaptation)
        self._try("verdicts, for the classifier", weighed)

        if labels.is_duplicate.sum() >= FEWEST_DUPLICATES and (
            pupil := pupil_of(self._model, self._forum, self._lexicon, earlier.encodings)
        ):
            vectors = self._model.vectors(earlier.encodings)
            learn_from_labels(pupil, vectors, matches, labels, self._config.seed)
            self._try("verdicts, for the tower", trials.version(pupil.encodings(), adaptation))
        return earlier if self._best is earlier else weighed

    def _try(self, name: str, version: Version, own_check: Check | None = None) -> None:
        merit = self._trials.merit(version)
        check = own_check or self._trials.check(self._merit, merit)
        step = Step(name, check, is_kept=check.after > check.before)
        log.info("From %s: %.3g before, %.3g after.", name, check.before, check.after)
        self._progress.steps.append(step)
        if step.is_kept:
            self._best, self._merit = version, merit
        self._trials.adopt(self._best)
