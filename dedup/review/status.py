"""The state of a store at a glance."""

from collections import Counter
from typing import Any

import sqlalchemy as sa

from dedup.store import memory, questions, runs, verdicts, views

RUNS_SHOWN = 10


def overview(db: sa.Connection) -> dict[str, Any]:
    remembered = memory.recall(db)
    given = Counter(verdicts.load(db).values())
    return {
        "source": remembered.forum,
        "model": remembered.model,
        "threshold": remembered.threshold,
        "questions": questions.count(db),
        "flagged": views.queue_length(db, remembered.threshold),
        "clusters": views.cluster_sizes(db).total(),
        "confirmed": given[True],
        "rejected": given[False],
        "runs": runs.latest(db, RUNS_SHOWN),
    }
