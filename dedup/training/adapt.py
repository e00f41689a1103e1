"""`dedup train` on a store: adapt a model to its forum's text, and then to its verdicts.

A step that does not help on held-out data is reverted. No result in the store changes.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dedup.config import Config, TrainConfig
from dedup.errors import InputError
from dedup.evaluation.backtest import encode_all
from dedup.evaluation.forum import load_forum
from dedup.evaluation.labels import Labels
from dedup.models.base import Model
from dedup.models.bundle import check_output_folder, load_ranker, save_model
from dedup.models.info import DEFAULT_MODEL, Adaptation
from dedup.records import Snapshot
from dedup.scoring.calibration import calibrate, sigmoid
from dedup.scoring.features import FEATURES, text_alone
from dedup.scoring.linear import fit_linear
from dedup.scoring.matcher import Matches
from dedup.store import open_store
from dedup.text.tfidf import CorpusStats
from dedup.training.checkpoints import Checkpoints
from dedup.training.finetune import (
    MIN_DUPLICATES,
    MIN_TEXTS,
    Comparison,
    as_read,
    finetune_on_labels,
    finetune_on_text,
    student_of,
)
from dedup.training.teacher import Teacher
from dedup.training.validation import MIN_CONFIRMED, Validator, Version, calibrate_adaptation

log = logging.getLogger(__name__)

MAX_QUESTIONS = 100_000  # a larger forum is sampled, so that training still takes minutes
MIN_TO_OVERRULE = 30  # held-out duplicates, before they may revert the step on text
# The most taken off an unjudged pair's weight, as moderators miss duplicates.
UNJUDGED_DISCOUNT = 0.5


def adapt(config: Config, out: Path) -> dict[str, Any]:
    check_output_folder(out)
    with open_store(config.store_url) as store:
        model = _base_model(config.match.model or store.load_metadata().model, config)
        if str(out.resolve()) == model.name:
            raise InputError(f"{out} is the model to start from. Name a new folder with --out.")
        forum, stats, records = load_forum(store, model, store.load_verdicts(), MAX_QUESTIONS)
    out.mkdir(parents=True, exist_ok=True)  # before the work, in case it cannot be made
    log.info("Adapting %s to %s questions.", model.name, f"{len(forum.entries):,}")
    adapter = Adapter(model, forum, stats, records, config)
    report = adapter.run(lambda: _teacher(config, model, out))
    save_model(model, out)
    return {
        "model": out,
        "device": model.device.type,
        "questions": len(forum.entries),
        "verdicts": len(forum.verdicts),
        "is_better": any(step.is_kept for step in report.steps),
        "steps": [
            {"name": s.name, **s.comparison._asdict(), "is_kept": s.is_kept} for s in report.steps
        ],
        **(report.overall._asdict() if report.overall else {}),
        "notes": report.notes,
        "threshold": model.threshold,
        **model.config.model_dump()["adaptation"],
    }


def _base_model(name: str | None, config: Config) -> Model:
    """Load the model to start from.

    An adapted one has seen the verdicts that must be held out, so its base is loaded in its place.
    """
    model = load_ranker(name or DEFAULT_MODEL, config.match.device)
    return load_ranker(model.adaptation.base, config.match.device) if model.adaptation else model


def _teacher(config: Config, model: Model, out: Path) -> Teacher | None:
    train = config.train
    if not train.teacher:
        return None
    try:
        return Teacher(train.teacher, Checkpoints.folder_for(out, train), model.device)
    except InputError as error:
        if train.teacher != TrainConfig().teacher:
            raise
        log.warning("Learning without a teacher, which gains less. %s", error)
        return None


@dataclass(frozen=True)
class Step:
    name: str
    comparison: Comparison
    is_kept: bool


@dataclass
class AdaptationReport:
    """What an adaptation tried, and what came of it."""

    steps: list[Step] = field(default_factory=list)
    overall: Comparison | None = None  # on the newest verdicts
    notes: list[str] = field(default_factory=list)


class Adapter:
    def __init__(
        self, model: Model, forum: Snapshot, stats: CorpusStats, records: np.ndarray, config: Config
    ) -> None:
        self._model, self._forum, self._stats, self._config = model, forum, stats, config.train
        self._validator, self._report = Validator(model, forum, stats, config), AdaptationReport()
        self._best = self._validator.version(records, text_alone(model.name))
        self._ranking = self._validator.ranking(self._best)

    def run(self, teacher: Callable[[], Teacher | None]) -> AdaptationReport:
        """Leave the model at its best version."""
        validator, base, before = self._validator, self._best, self._ranking
        self._from_text(teacher)
        untuned = self._from_verdicts()
        if validator.held_out.is_duplicate.any():
            self._report.overall = validator.compare(before, self._ranking)

        adaptation, self._model.config.threshold = calibrate_adaptation(
            validator, self._best, untuned, base
        )
        validator.load(replace(self._best, adaptation=adaptation))
        return self._report

    def _from_text(self, teacher: Callable[[], Teacher | None]) -> None:
        model, validator, note = self._model, self._validator, self._report.notes.append
        if not model.trainable_tower:
            note(f"{model.name} learns from verdicts, not from text alone.")
        elif len(set(stripped := as_read(self._forum.texts, self._stats))) < MIN_TEXTS:
            note(f"It takes {MIN_TEXTS} questions to learn from text.")
        elif comparison := finetune_on_text(
            model, stripped, teacher(), self._config.epochs, self._config.seed
        ):
            records = encode_all(model, self._forum.texts, self._stats)
            can_overrule = validator.held_out.is_duplicate.sum() >= MIN_TO_OVERRULE
            version = validator.version(records, self._best.adaptation)
            self._try("the forum's text", version, None if can_overrule else comparison)
        else:
            note("Titles without bodies teach nothing, but through a teacher.")

    def _from_verdicts(self) -> Version:
        """Learn from the verdicts, and return the best version whose tower saw none of them."""
        validator, earlier = self._validator, self._best
        if not validator.older:
            if len(validator.labels):
                self._report.notes.append(
                    f"It takes {MIN_CONFIRMED} confirmed pairs to learn from verdicts, and the "
                    f"store has {validator.labels.is_duplicate.sum()}."
                )
            return earlier
        # The weights are fitted before the tower is fine-tuned, as its scores on its own training
        # pairs are inflated.
        labels = validator.labels.among(validator.older)
        matches = validator.backtest(earlier, np.array(validator.older))
        newest = self._forum.entries[validator.older[-1]]
        adaptation = fit_weights(self._model.name, matches, labels)
        adaptation.learned_until = newest.id, newest.created_at
        weighted = replace(earlier, adaptation=adaptation)
        self._try("verdicts, for the classifier", weighted)

        if labels.is_duplicate.sum() >= MIN_DUPLICATES and (
            student := student_of(self._model, self._forum.texts, self._stats, earlier.records)
        ):
            vectors = self._model.vectors(earlier.records)
            finetune_on_labels(student, vectors, matches, labels, self._config.seed)
            self._try("verdicts, for the tower", validator.version(student.records(), adaptation))
        return earlier if self._best is earlier else weighted

    def _try(self, name: str, version: Version, own_comparison: Comparison | None = None) -> None:
        ranking = self._validator.ranking(version)
        comparison = own_comparison or self._validator.compare(self._ranking, ranking)
        step = Step(name, comparison, is_kept=comparison.after > comparison.before)
        log.info("From %s: %.3g before, %.3g after.", name, comparison.before, comparison.after)
        self._report.steps.append(step)
        if step.is_kept:
            self._best, self._ranking = version, ranking
        self._validator.load(self._best)


def fit_weights(base: str, matches: Matches, labels: Labels) -> Adaptation:
    kept = matches.is_scored
    features = matches.features[kept]
    is_positive = labels.is_positive(matches.rows, matches.older)
    yes, no = is_positive[kept], labels.is_negative(matches.rows, matches.older)[kept]
    text, is_judged = features[:, FEATURES.index("text")], yes | no
    if labels.are_reviews:
        # Nobody looked at the unjudged pairs, so they only hold the scores where they were.
        calibration = calibrate(text[is_judged], yes[is_judged])
        targets = np.where(is_judged, yes, sigmoid(calibration(text)))
        sample_weight = np.where(is_judged, 1, is_judged.mean())
    else:
        targets, sample_weight = yes, np.where(is_judged, 1, 1 - UNJUDGED_DISCOUNT * sigmoid(text))
        calibration = calibrate(text, targets, sample_weight)

    confirmed = int((is_positive & kept).any(axis=1).sum())
    return fit_linear(
        text_alone(base), calibration, features, targets, sample_weight, confirmed=confirmed
    )
