"""The log of runs."""

import json
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from dedup.records import Summary, now
from dedup.store.tables import runs


def start(db: sa.Connection) -> int:
    """Call with the lock held: any other run that seems to be going has then died."""
    db.execute(runs.update().where(runs.c.status == "unfinished").values(status="interrupted"))
    number: int = (db.scalar(sa.select(sa.func.max(runs.c.id))) or 0) + 1
    db.execute(runs.insert().values(id=number, started_at=now(), status="unfinished"))
    return number


def finish(db: sa.Connection, number: int, summary: Summary) -> None:
    outcome = {"status": "done", "summary": json.dumps(asdict(summary))}
    db.execute(runs.update().where(runs.c.id == number).values(outcome))


def fail(db: sa.Connection, number: int, error: str) -> None:
    db.execute(runs.update().where(runs.c.id == number).values(status="failed", error=error))


def latest(db: sa.Connection, limit: int) -> list[dict[str, Any]]:
    """The last runs, newest first, each with its summary's fields if it finished."""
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
