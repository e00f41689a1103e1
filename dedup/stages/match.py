"""Match each waiting question with older ones, and stage the pairs that are worth keeping."""

import numpy as np

from dedup.config import Config
from dedup.matching.catalogue import Catalogue
from dedup.matching.matcher import DECIMALS, Matcher, Matches
from dedup.models import Model
from dedup.progress import progress
from dedup.records import Pair, Summary
from dedup.stages.overlap import overlapped
from dedup.store import Store, encodings, memory, questions, results, verdicts
from dedup.store.bulk import batched
from dedup.store.tables import State

WORTH_KEEPING = 0.1  # besides each question's best pair, which is kept whatever its score


def match(store: Store, model: Model, config: Config, summary: Summary) -> None:
    _notice_new_settings(store, config)
    with store.reading() as db:
        if not questions.count(db, State.ARRIVED, State.STALE):
            return
        entries = questions.worded(db)
        catalogue = Catalogue(
            entries, encodings.load(db, model.record, entries), model, config.policy
        )
        matcher = Matcher(catalogue, verdicts.load(db) if model.adaptation else {}, config.match)
    displaced = catalogue.displaced_by(np.array([e.state == State.ARRIVED for e in entries], bool))
    with store.writing() as db:
        questions.unsettle(db, displaced)
        questions.advance(db, State.ARRIVED, State.STALE)
        waiting = [entry.id for entry in questions.entries(db, State.STALE)]

    def rows_of(keys: list[str]) -> np.ndarray:
        return np.array([catalogue.row_of[key] for key in keys if key in catalogue.row_of], int)

    def work(batch: list[str]) -> Matches:
        return matcher.match(rows_of(batch))

    def ids(rows: np.ndarray) -> list[str]:
        return [entries[row].id for row in rows.tolist()]

    matcher.prepare(rows_of(waiting))
    batches = batched(progress("Matching", waiting), config.match.batch_size)
    for batch, found in overlapped(work, batches):
        kept = found.is_best | (found.scores >= WORTH_KEEPING)
        ends = ids(found.rows[kept.nonzero()[0]]), ids(found.older[kept])
        pairs = map(Pair, *ends, found.scores[kept].round(DECIMALS).tolist())
        reaches = dict(zip(ids(found.rows), found.reaches.tolist(), strict=True))
        with store.writing() as db:
            results.stage(db, dict.fromkeys(batch) | reaches, pairs)
        summary.pairs_scored += int(found.is_compared.sum())


def _notice_new_settings(store: Store, config: Config) -> None:
    settings = config.match.model_dump(include={"candidates", "rerank", "search"})
    settings |= config.policy.model_dump(include={"within_category", "max_age_gap_days"})
    with store.writing() as db:
        if memory.recall(db).matcher != settings:
            questions.unsettle_all(db)
            memory.remember(db, matcher=settings)
