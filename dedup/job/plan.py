"""The plan: compare what each stored result was made from with what it would be made from now.

A result whose inputs differ is discarded, and the stages then make whatever is missing. To plan for
a new input of the score, add it to `_inputs`. Changes to single questions are not inputs: ingest
marks those questions, and job/displace.py finds the others that they affect.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from dedup.job.context import Job
from dedup.scoring.features import FEATURES
from dedup.scoring.settings import learned_weights, scoring_settings
from dedup.scoring.suggestion_weights import shipped_weights
from dedup.store import dependencies, metadata, questions, replies, schema, suggestions
from dedup.store.cache import INDEXES, RERANKER_INDEXES
from dedup.store.metadata import Metadata
from dedup.store.schema import State
from dedup.store.verdicts import VerdictLog
from dedup.text.digests import digest

Inputs = dict[str, dict[str, Any]]  # by result

# --full redoes all but these. The features of a judged pair may have outlived its questions.
OUTLIVE_FULL = {"features"}


def _inputs(db: sa.Connection, job: Job, stored: Metadata, log: VerdictLog) -> Inputs:
    """What each result depends on. A result includes the inputs of those that it is made from."""
    config, model = job.config, job.models.info
    since, settings = config.match.rerank_since, scoring_settings(config)
    weights = learned_weights(db, config, stored, model.fingerprint, log.reviewed())
    confirmed = sorted(link for link, is_duplicate in log.in_force().items() if is_duplicate)

    statistics = _frozen(stored.inputs.get("statistics"), model.fingerprint, job.summary.questions)
    # Not the arithmetic itself, or one night without the GPU would discard hours of reading.
    records = statistics | {"shortcuts": config.match.shortcuts}
    search = {"search": config.match.search, "policy": settings["policy"]}
    embeddings = {"reranker": model.reranker_fingerprint, "shortcuts": config.match.shortcuts}
    suggested = records | search | embeddings | {"weights": digest(shipped_weights())}
    return {
        "statistics": statistics,
        "records": records,
        "indexes": records | search,
        "embeddings": embeddings,
        "reranked": embeddings | search | {"since": since and since.isoformat()},
        "features": {"model": model.fingerprint, "names": list(FEATURES)},
        "pairs": records | {"settings": settings, "weights": weights and digest(weights)},
        "suggestions": suggested if replies.exist(db) else {},
        "history": {"confirmed": digest(*confirmed)} if weights or model.adaptation else {},
    }


def _frozen(recorded: dict[str, Any] | None, model: str, size: int) -> dict[str, Any]:
    """The word statistics stay until the forum doubles, so that new posts change no old score."""
    if recorded and recorded["model"] == model and size < 2 * recorded["size"]:
        return recorded
    return {"model": model, "size": size}


def _emptying(*tables: sa.Table) -> Callable[[sa.Connection], None]:
    def empty(db: sa.Connection) -> None:
        for table in tables:
            db.execute(table.delete())

    return empty


def _discard_reranked(db: sa.Connection) -> None:
    questions.mark_stale(db, list(dependencies.reranked_ids(db)))
    db.execute(schema.reranked.delete())


def _discard_pairs(db: sa.Connection) -> None:
    questions.mark_all_stale(db)
    db.execute(schema.reranked.delete())


# How each result is discarded. Of the history, displace.py finds the pairs that a change affects.
DISCARD: dict[str, Callable[[sa.Connection], None]] = {
    "statistics": _emptying(schema.corpus_stats, schema.departures),
    "records": _emptying(schema.encodings),
    "embeddings": _emptying(schema.reranker_embeddings),
    "reranked": _discard_reranked,
    "features": _emptying(schema.pair_features),
    "pairs": _discard_pairs,
    "suggestions": suggestions.discard,
}
CACHED = {"indexes": INDEXES, "reranked": RERANKER_INDEXES}


@dataclass(frozen=True)
class Plan:
    """The work that needs the models. On an idle night there is none, and the plan is false."""

    inputs: Inputs
    outdated: list[str]  # the results to make again
    is_behind: bool  # whether questions have changed, or an earlier run left work

    def __bool__(self) -> bool:
        return bool(self.outdated) or self.is_behind


def make_plan(job: Job) -> Plan:
    log = job.verdicts
    with job.store.reading() as db:
        stored = metadata.load(db)
        inputs = _inputs(db, job, stored, log)
        has_changes = questions.count(db, *questions.WAITING, State.REMOVED) > 0
        has_changes = has_changes or suggestions.are_behind(db)
    outdated = [name for name in inputs if inputs[name] != stored.inputs.get(name)]
    return Plan(inputs, outdated, has_changes or not stored.is_scored)


def discard_outdated(job: Job, plan: Plan) -> None:
    """Discard results and record their new inputs in one transaction, which no kill can split."""
    job.cache.forget(*(CACHED[name] for name in plan.outdated if name in CACHED))
    with job.store.writing() as db:
        for name in plan.outdated:
            if name in DISCARD:
                DISCARD[name](db)
        metadata.save(db, inputs=plan.inputs, is_scored=False)


def forget_inputs(db: sa.Connection) -> None:
    """For --full: the next plan then finds every result outdated."""
    kept = {name: of for name, of in metadata.load(db).inputs.items() if name in OUTLIVE_FULL}
    metadata.save(db, inputs=kept)
