"""Match each waiting question with older ones, and stage the pairs that are worth keeping."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from dedup.batches import sliced
from dedup.config import Config
from dedup.engines import Engine
from dedup.engines.local import in_turn
from dedup.matching.catalogue import Catalogue
from dedup.matching.matcher import DECIMALS, WORTH_KEEPING, Matcher
from dedup.matching.pools import Planner, Saved
from dedup.matching.shelf import Shelf
from dedup.models import Model
from dedup.progress import progress
from dedup.records import Summary
from dedup.roster import Roster
from dedup.store import Store, encodings, memory, questions, results, verdicts
from dedup.store.cache import INDEXES, Cache
from dedup.store.tables import State


class _Found(NamedTuple):
    newer: np.ndarray  # these three, for each pair to keep
    older: np.ndarray
    scores: np.ndarray
    reaches: np.ndarray  # for each question
    compared: int


def match(
    store: Store,
    cache: Cache,
    engine: Engine,
    roster: Roster,
    model: Model,
    config: Config,
    summary: Summary,
) -> None:
    _notice_new_settings(store, cache, config)
    with store.writing() as db:
        questions.settle_wordless(db)
        is_waiting = roster.has(questions.ids(db, *questions.WAITING))
        if not is_waiting.any():
            return
        decided = verdicts.load(db) if model.adaptation else {}

    def fetch(rows: np.ndarray) -> np.ndarray:
        with store.reading() as db:
            return encodings.load(db, model.record, roster.digests[rows])

    catalogue = Catalogue(roster, Shelf(len(roster), model.record, fetch), model, config.policy)
    matcher = Matcher(catalogue, decided, config.match)
    planner = Planner(config.match.search == "auto", _kept_indexes(cache))
    matcher.prepare(np.flatnonzero(is_waiting), planner)
    _keep_indexes(cache, planner, len(roster))
    del planner  # and its copies of the indexes
    is_waiting[_unsettle_displaced(store, catalogue, ~is_waiting)] = True

    batches = sliced(np.flatnonzero(is_waiting), config.match.batch_size)
    spread = engine.map_tensors if catalogue.encodings.is_full else in_turn
    waiting = int(is_waiting.sum())
    with model.scoring(waiting), progress("Matching", total=waiting) as bar:
        for rows, found in spread(partial(_match_batch, matcher), batches):
            ends = roster.ids_of(found.newer), roster.ids_of(found.older)
            reaches = dict(zip(roster.ids_of(rows), found.reaches.tolist(), strict=True))
            with store.writing() as db:
                results.stage(db, reaches, zip(*ends, found.scores.tolist(), strict=True))
            summary.pairs_scored += found.compared
            bar.update(len(rows))


def _match_batch(matcher: Matcher, rows: np.ndarray) -> _Found:
    found = matcher.match(rows)
    kept = found.is_best | (found.scores >= WORTH_KEEPING)
    pairs = rows[kept.nonzero()[0]], found.older[kept], found.scores[kept].round(DECIMALS)
    return _Found(*pairs, found.reaches, int(found.is_compared.sum()))


def _unsettle_displaced(store: Store, catalogue: Catalogue, is_settled: np.ndarray) -> np.ndarray:
    roster = catalogue.roster

    def reaches_of(rows: np.ndarray) -> np.ndarray:
        with store.reading() as db:
            reaches = questions.reaches(db, ids := roster.ids_of(rows))
        return np.array([reaches.get(key, -1) for key in ids])

    with store.reading() as db:
        arrivals = np.flatnonzero(roster.has(questions.ids(db, State.ARRIVED)))
    displaced = catalogue.displaced_by(arrivals, is_settled, reaches_of)
    with store.writing() as db:
        questions.unsettle(db, roster.ids_of(displaced))
        questions.advance(db, [State.ARRIVED], State.STALE)
    return displaced


def _kept_indexes(cache: Cache) -> dict[int, Saved]:
    kept: dict[int, Saved] = defaultdict(dict)
    for name, array in (cache.load(INDEXES) or {}).items():
        pool, _, part = name.partition(".")
        kept[int(pool)][part] = array
    return kept


def _keep_indexes(cache: Cache, planner: Planner, size: int) -> None:
    if planner.has_changed:
        kept = planner.kept.items()
        arrays = {f"{pool}.{part}": saved[part] for pool, saved in kept for part in saved}
        cache.save(INDEXES, arrays, size)


def _notice_new_settings(store: Store, cache: Cache, config: Config) -> None:
    settings = config.match.model_dump(include={"candidates", "rerank", "search", "shortcuts"})
    settings |= config.policy.model_dump(include={"within_category", "max_age_gap_days"})
    with store.reading() as db:
        before = memory.recall(db).matcher
    if before is None or settings != {"shortcuts": True} | before:
        cache.forget(INDEXES)
        with store.writing() as db:
            questions.unsettle_all(db)
            memory.remember(db, matcher=settings)
