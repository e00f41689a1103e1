"""`dedup train` and `dedup evaluate` on a store's own forum. Neither changes a result in it."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dedup.config import Config, TrainConfig
from dedup.errors import InputError
from dedup.matching.catalogue import Catalogue
from dedup.matching.matcher import Matcher
from dedup.models import DEFAULT_MODEL, Model, load_ranker
from dedup.models.bundle import check_vacant, save_model
from dedup.records import Snapshot, now
from dedup.roster import packed
from dedup.stages.journal import recall
from dedup.store import Store, encodings, memory, open_store, questions, snapshots
from dedup.text.lexicon import Lexicon
from dedup.training.adapting.recipe import Adapting
from dedup.training.distilled.teacher import Teacher
from dedup.training.labels import Labels
from dedup.training.replay import encode_all, measure, replay
from dedup.training.workshop import Workshop

log = logging.getLogger(__name__)

MOST_QUESTIONS = 100_000  # a larger forum is sampled, so that training still takes minutes


def adapt(config: Config, out: Path) -> dict[str, Any]:
    check_vacant(out)
    with open_store(config.store_url) as store:
        model = _base_model(config.match.model or recall(store).model, config)
        if str(out.resolve()) == model.name:
            raise InputError(f"{out} is the model to start from. Name a new folder with --out.")
        forum, lexicon, records = _read(store, model, MOST_QUESTIONS)
    out.mkdir(parents=True, exist_ok=True)  # before the work, in case it cannot be made
    adapting = Adapting(model, forum, lexicon, records, config)
    progress = adapting.run(lambda: _teacher(config, model, out))
    save_model(model, out)
    return {
        "model": out,
        "device": model.device.type,
        "questions": len(forum.entries),
        "verdicts": len(forum.verdicts),
        "is_better": any(step.is_kept for step in progress.steps),
        "steps": [
            {"name": s.name, **s.check._asdict(), "is_kept": s.is_kept} for s in progress.steps
        ],
        **(progress.overall._asdict() if progress.overall else {}),
        "notes": progress.notes,
        "threshold": model.threshold,
        **model.blueprint.model_dump()["adaptation"],
    }


def evaluate(config: Config) -> dict[str, Any]:
    """Replay the period that has verdicts. The store keeps the outcome, for the report."""
    with open_store(config.store_url) as store:
        remembered = recall(store)
        name = config.match.model or remembered.model or DEFAULT_MODEL
        model = load_ranker(name, config.match.device)
        with store.reading() as db:
            if not snapshots.has_duplicates(db):
                raise InputError(
                    "The store has no confirmed duplicates to measure by. Import a reviewed export "
                    "or past closures with `dedup import`, or give --pairs FILE."
                )
        forum, _, records = _read(store, model)
    catalogue = Catalogue.of(forum.entries, records, model, config.policy)
    row_of = {entry.id: row for row, entry in enumerate(forum.entries)}
    labels = Labels.of(row_of, forum.verdicts, forum.closures)
    learned = sum(model.has_learned_from(entry.id, entry.created_at) for entry in forum.entries)
    first = max(labels.period.start, learned)
    rows = np.arange(first, labels.period.stop)
    if not (labels.groups[rows] != rows).any():
        raise InputError(
            f"No confirmed duplicate is left that {model.name} has not learned from. "
            "Import newer verdicts, or name another --model."
        )
    usual = remembered.threshold if model.name == remembered.model else model.threshold
    matches = replay(Matcher(catalogue, forum.verdicts, config.match), rows)
    outcome = asdict(measure(matches, labels, config.match.threshold or usual))
    facts = {
        "model": model.name,
        "evaluated_at": str(now()),
        **outcome.pop("at_threshold"),
        **outcome,
    }
    facts["skips_learned"] = first > labels.period.start
    with open_store(config.store_url) as store, store.writing() as db:
        memory.remember(db, evaluation=facts)
    return facts


def _base_model(name: str | None, config: Config) -> Model:
    """An adapted model has seen the verdicts that must be held out, so its own base serves."""
    model = load_ranker(name or DEFAULT_MODEL, config.match.device)
    return load_ranker(model.adaptation.base, config.match.device) if model.adaptation else model


def _read(
    store: Store, model: Model, most: int | None = None
) -> tuple[Snapshot, Lexicon, np.ndarray]:
    with store.reading() as db:
        forum, saved = snapshots.take(db, most), encodings.load_lexicon(db)
        if not saved or not forum.entries:
            raise InputError("The store has no questions yet. Do `dedup run` first.")
        lexicon = Lexicon.from_bytes(saved)
        is_behind = questions.count(db, *questions.WAITING)
        if memory.recall(db).encoder == model.fingerprint and not is_behind:
            digests = packed(entry.text_digest for entry in forum.entries)
            return forum, lexicon, encodings.load(db, model.record, digests)
    return forum, lexicon, encode_all(model, forum.texts, lexicon)


def _teacher(config: Config, model: Model, out: Path) -> Teacher | None:
    train = config.train
    if not train.teacher:
        return None
    try:
        return Teacher(train.teacher, Workshop.folder_for(out, train), model.device)
    except InputError as error:
        if train.teacher != TrainConfig().teacher:
            raise
        log.warning("Learning without a teacher, which gains less. %s", error)
        return None
