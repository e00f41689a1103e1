"""Find each waiting question's older candidates, and score them with the pair classifier."""

from typing import NamedTuple

import numpy as np

from dedup.config import Config, MatchConfig
from dedup.models import Model
from dedup.progress import progress
from dedup.records import IDENTICAL, Pair, Summary
from dedup.stages.catalogue import NO_TWIN, Catalogue
from dedup.stages.overlap import overlapped
from dedup.store import Store, memory, questions, results
from dedup.store.bulk import batched
from dedup.store.tables import State

WORTH_KEEPING = 0.1  # besides each question's best pair, which is kept whatever its score
DECIMALS = 4
HIGHEST = IDENTICAL - 10**-DECIMALS


class _Matches(NamedTuple):
    reaches: dict[str, float]
    kept: list[Pair]
    scored: int


def match(store: Store, model: Model, config: Config, summary: Summary) -> None:
    _notice_new_settings(store, config)
    with store.reading() as db:
        if not questions.count(db, State.ARRIVED, State.STALE):
            return
        catalogue = Catalogue(db, model, config.policy)
    displaced = catalogue.displaced_by_arrivals()
    with store.writing() as db:
        questions.unsettle(db, displaced)
        questions.advance(db, State.ARRIVED, State.STALE)
        waiting = [entry.id for entry in questions.entries(db, State.STALE)]

    row_of = {entry.id: row for row, entry in enumerate(catalogue.entries)}

    def work(batch: list[str]) -> _Matches:
        rows = np.array([row_of[key] for key in batch if key in row_of], np.int64)
        return _match_rows(catalogue, rows, model, config.match)

    batches = batched(progress("Matching", waiting), config.match.batch_size)
    for batch, found in overlapped(work, batches):
        with store.writing() as db:
            results.stage(db, dict.fromkeys(batch) | found.reaches, found.kept)
        summary.pairs_scored += found.scored


def _notice_new_settings(store: Store, config: Config) -> None:
    settings = config.match.model_dump(include={"candidates", "rerank"})
    settings |= config.policy.model_dump(include={"within_category", "max_age_gap_days"})
    with store.writing() as db:
        if memory.recall(db).matcher != settings:
            questions.unsettle_all(db)
            memory.remember(db, matcher=settings)


def _match_rows(
    catalogue: Catalogue, rows: np.ndarray, model: Model, config: MatchConfig
) -> _Matches:
    def ids(chosen: np.ndarray) -> list[str]:
        return [catalogue.entries[row].id for row in chosen.tolist()]

    has_twin = catalogue.twins[rows] != NO_TWIN
    copies, rows = rows[has_twin], rows[~has_twin]
    twins = zip(ids(copies), ids(catalogue.twins[copies]), strict=True)
    pairs = [Pair(copy, twin, IDENTICAL) for copy, twin in twins]

    cosines, older = catalogue.candidates(rows, config.candidates)
    newer = np.broadcast_to(rows[:, None], older.shape)
    exists = np.isfinite(cosines)
    scores = np.where(exists, cosines.clip(0), -1).astype(np.float64)
    if config.rerank:
        encodings = catalogue.encodings
        scores[exists] = model.score(encodings[newer[exists]], encodings[older[exists]])

    is_best = np.arange(config.candidates) == scores.argmax(axis=1)[:, None]
    kept = exists & (is_best | (scores >= WORTH_KEEPING))
    final = scores[kept].round(DECIMALS).clip(max=HIGHEST).tolist()
    pairs += map(Pair, ids(newer[kept]), ids(older[kept]), final)
    reaches = dict(zip(ids(rows), cosines[:, -1].clip(-1).tolist(), strict=True))
    return _Matches(reaches | dict.fromkeys(ids(copies), IDENTICAL), pairs, int(exists.sum()))
