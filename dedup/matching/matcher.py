"""Find questions' older candidates, and score them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dedup.config import MatchConfig
from dedup.matching.catalogue import NO_TWIN, Catalogue
from dedup.matching.clues import CLUES, gather_clues
from dedup.matching.history import History
from dedup.matching.pools import Planner
from dedup.models.cuda import within_memory
from dedup.models.model import Adaptation
from dedup.probability import logit, sigmoid
from dedup.records import IDENTICAL, Verdicts

DECIMALS = 4
HIGHEST = IDENTICAL - 10**-DECIMALS
WORTH_KEEPING = 0.1  # besides each question's best pair, which is kept whatever its score
NO_CANDIDATE = -1
TWINS_REACH = 1.0  # low enough for an equal text, which alone can take a twin's place


@dataclass(frozen=True)
class Matches:
    """A row for each question, and a column for each of its candidates."""

    rows: np.ndarray
    older: np.ndarray
    scores: np.ndarray  # NO_CANDIDATE where it has too few
    reaches: np.ndarray  # how near another question must be to become a candidate
    is_copy: np.ndarray  # whether its one candidate has the very same text
    clues: np.ndarray  # empty unless the model is adapted

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    @property
    def exists(self) -> np.ndarray:
        return np.asarray(self.scores != NO_CANDIDATE)

    @property
    def is_compared(self) -> np.ndarray:
        """The pairs that a model has scored."""
        return np.asarray(self.exists & ~self.is_copy[:, None])

    @property
    def is_best(self) -> np.ndarray:
        places = np.arange(self.older.shape[1])
        return np.asarray(self.exists & (places == self.scores.argmax(axis=1)[:, None]))


def _weigh(clues: np.ndarray, adaptation: Adaptation) -> np.ndarray:
    """The logits of an adapted model."""
    weights = np.array([adaptation.weights.get(name, 0) for name in CLUES])
    return np.asarray((clues * weights).sum(-1) + adaptation.bias)


class Matcher:
    def __init__(self, catalogue: Catalogue, verdicts: Verdicts, config: MatchConfig) -> None:
        self._catalogue, self._config = catalogue, config
        self._history = None
        if catalogue.model.adaptation:
            links = catalogue.rows_of([link for link, is_true in verdicts.items() if is_true])
            self._history = History(len(catalogue.roster), links, catalogue.vectors)

    def prepare(self, rows: np.ndarray, planner: Planner | None = None) -> None:
        """For all the rows that are to be matched, in however many batches."""
        planner = planner or Planner(self._config.search == "auto")
        self._catalogue.prepare(rows, self._config.candidates, planner)

    def match(self, rows: np.ndarray) -> Matches:
        return within_memory(self._match, Matches.joined, rows)

    def _match(self, rows: np.ndarray) -> Matches:
        catalogue, count = self._catalogue, self._config.candidates
        is_copy = catalogue.twins[rows] != NO_TWIN
        nearness = np.full((len(rows), count), -np.inf, np.float32)
        older = np.zeros(nearness.shape, np.int64)
        nearness[~is_copy], older[~is_copy] = catalogue.candidates(rows[~is_copy], count)
        exists = np.isfinite(nearness)

        ends = np.column_stack([rows[exists.nonzero()[0]], older[exists]])
        involved, places = np.unique(ends.ravel(), return_inverse=True)
        model, records, pairs = (
            catalogue.model,
            catalogue.encodings[involved],
            places.reshape(-1, 2),
        )
        scores, clues = np.full(older.shape, NO_CANDIDATE, np.float64), np.empty((len(rows), 0, 0))
        if not self._config.rerank:
            scores[exists] = model.vectors(records)[pairs].prod(1).sum(1).clip(0)
        elif model.adaptation and self._history:
            opinions = np.zeros((*older.shape, 2))
            opinions[exists] = model.opinions_on(records, pairs)
            clues = gather_clues(catalogue, self._history, rows, older, exists, opinions)
            scores[exists] = sigmoid(_weigh(clues[exists], model.adaptation))
        else:
            floor = float(logit(np.array(WORTH_KEEPING))) if self._config.shortcuts else None
            scores[exists] = sigmoid(model.opinions_on(records, pairs, floor)[:, 0])

        scores = scores.clip(max=HIGHEST)
        older[is_copy, 0], scores[is_copy, 0] = catalogue.twins[rows[is_copy]], IDENTICAL
        reaches = np.where(is_copy, TWINS_REACH, nearness[:, -1].clip(-1))
        return Matches(rows, older, scores, reaches, is_copy, clues)
