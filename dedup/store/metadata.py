"""What a store keeps of its runs: the settings and state behind its results, and the run log."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from dedup.records import Summary
from dedup.store import bulk
from dedup.store.schema import metadata, runs

RUNS_SEARCHED = 2000  # which is twelve weeks of an hourly job


@dataclass(frozen=True)
class Metadata:
    """What a store remembers between runs. Each field's name is its key in the store."""

    forum: str | None = None  # the source's identity
    model: str | None = None  # its name or folder
    named_threshold: float | None = None  # overrides the model's own
    named_precision: float | None = None  # or else this does
    threshold: float = 1.0  # the one behind the published clusters
    has_authors: bool | None = None  # whether any published question has one
    reranker: dict[str, Any] | None = None  # its name, and the date from which it reranks
    model_info: dict[str, Any] | None = None  # what is known of both without loading them
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)  # see job/plan.py
    is_scored: bool = False  # whether every question has the scores that those inputs give
    learned: dict[str, Any] | None = None  # [learn] auto's weights, their model and their verdicts
    suggests_by_replies: bool = False  # if not, the suggestions are the pairs
    suggestion_fits: list[dict[str, Any]] | None = None  # each refit of their weights, in order
    full: Literal["asked", "renewed"] | None = None  # how far an unfinished --full has come
    cached: dict[str, str] | None = None  # the checksum of each file in the cache
    written: dict[str, bool] | None = None  # exported files' digests, and whether --new made each
    author_key: str | None = None  # the random key of the authors' hashes
    unannounced: list[dict[str, int]] | None = None  # for each recipient, sheets and their pairs
    unannounced_questions: list[list[str]] | None = None  # for each recipient, of the digest
    last_digest: dict[str, Any] | None = None  # its time, and the questions first seen just then
    held_warnings: list[str] | None = None  # see `hold_warnings`
    excluded_categories: list[str] | None = None  # those of the policy that the source has had
    last_cluster_id: int = 0
    evaluation: dict[str, Any] | None = None  # the outcome of the last `dedup evaluate`


def load(db: sa.Connection) -> Metadata:
    stored = {name: json.loads(value) for name, value in db.execute(metadata.select())}
    return Metadata(**{name: stored[name] for name in asdict(Metadata()) if name in stored})


def save(db: sa.Connection, **values: Any) -> None:
    bulk.delete(db, metadata.c.name, values)
    bulk.insert(db, metadata, ((name, json.dumps(value)) for name, value in values.items()))


def hold_warnings(db: sa.Connection, warnings: Sequence[str]) -> None:
    """Keep warnings that no later run would find again, until a run has finished with them.

    Call it in the transaction whose work they are about, so that a failure cannot lose them.
    """
    if warnings:
        held = load(db).held_warnings or []
        save(db, held_warnings=list(dict.fromkeys([*held, *warnings])))


def start_run(db: sa.Connection, started_at: datetime) -> int:
    """Log a new run. The caller holds the lock, so any run that seems unfinished has died."""
    db.execute(runs.update().where(runs.c.status == "unfinished").values(status="interrupted"))
    run_id: int = (db.scalar(sa.select(sa.func.max(runs.c.id))) or 0) + 1
    db.execute(runs.insert().values(id=run_id, started_at=started_at, status="unfinished"))
    return run_id


def finish_run(db: sa.Connection, run_id: int, summary: Summary) -> None:
    outcome = {"status": "done", "summary": json.dumps(asdict(summary))}
    db.execute(runs.update().where(runs.c.id == run_id).values(outcome))


def fail_run(db: sa.Connection, run_id: int, error: str) -> None:
    db.execute(runs.update().where(runs.c.id == run_id).values(status="failed", error=error))


def changes_seen(db: sa.Connection, before: int) -> Iterator[tuple[datetime, bool]]:
    """When each earlier finished run began, newest first, and whether the source had changed."""
    finished = runs.select().where(runs.c.status == "done", runs.c.id < before)
    for run in db.execute(finished.order_by(runs.c.id.desc()).limit(RUNS_SEARCHED)).all():
        summary = json.loads(run.summary)
        yield run.started_at, any(summary[count] for count in ("new", "changed", "removed"))


def latest_runs(db: sa.Connection, limit: int) -> list[dict[str, Any]]:
    """Return the last runs, newest first, each with its summary's fields if it finished."""
    return [
        {
            "id": run.id,
            "started_at": run.started_at.isoformat(" "),
            "status": run.status,
            "error": run.error,
            **json.loads(run.summary or "{}"),
        }
        for run in db.execute(runs.select().order_by(runs.c.id.desc()).limit(limit))
    ]
