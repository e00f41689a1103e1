"""Teach a tower the confirmed duplicates, against the near misses that it retrieved beside them."""

import numpy as np
import torch

from dedup.matching.matcher import Matches
from dedup.training.adapting.pupils import Pupil, study
from dedup.training.descent import Rates
from dedup.training.labels import Labels

FEWEST_DUPLICATES, MOST_LESSONS = 200, 15_000
EPOCHS, BATCH, RATES = 3, 96, Rates(2e-4, 1e-3)
NEAR_MISSES = 2  # for each lesson
TEMPERATURE = 0.05
STEADINESS = 10  # keeps the vectors near those by which the classifier learned
MISSED_BY_MODERATORS = 0.1  # an unjudged pair so much nearer than the original may well be one
IGNORED = -1e4


def learn_from_labels(
    pupil: Pupil, before: np.ndarray, matches: Matches, labels: Labels, seed: int
) -> None:
    """Train in place. `before` holds every question's vector as it is now."""
    rng = np.random.default_rng(seed)
    lessons = np.concatenate([_lessons(matches, labels, rng) for _ in range(EPOCHS)])[:MOST_LESSONS]
    earlier = torch.from_numpy(before)

    def loss(batch: torch.Tensor) -> torch.Tensor:
        rows, places = batch.unique(return_inverse=True)
        vectors, asked = pupil.vectors(rows), batch[:, 0].numpy()
        cosines, own = vectors[places[:, 0]] @ vectors.T, places[:, 1:2]
        everyone = np.broadcast_to(rows.numpy(), cosines.shape)
        same, rejected = (
            torch.tensor(ask(asked, everyone)) for ask in (labels.confirm, labels.reject)
        )
        were = earlier[batch[:, 0]] @ earlier[rows].T
        doubtful = (were > were.gather(1, own) + MISSED_BY_MODERATORS) & ~rejected
        ignored = (same | doubtful).scatter(1, own, False)
        choice = (cosines / TEMPERATURE).masked_fill(ignored, IGNORED).log_softmax(1).gather(1, own)
        drift = 1 - (vectors * earlier[rows]).sum(1).mean()
        return STEADINESS * drift - choice.mean()

    study("Learning from verdicts", pupil.module, RATES, torch.tensor(lessons).split(BATCH), loss)


def _lessons(matches: Matches, labels: Labels, rng: np.random.Generator) -> np.ndarray:
    """Rows of a duplicate, one of its originals, and some near misses, the rejected ones first."""
    groups = labels.groups
    places = rng.permutation(np.flatnonzero(groups[matches.rows] != matches.rows))
    rows, older = matches.rows[places], matches.older[places]

    by_group = np.argsort(groups, kind="stable")
    first, own = groups[by_group].searchsorted(groups[rows]), np.argsort(by_group)[rows]
    originals = by_group[rng.integers(first, own)]

    is_miss = matches.exists[places] & ~labels.confirm(rows, older)
    order = np.argsort(rng.random(older.shape) - is_miss * (1 + labels.reject(rows, older)))
    return np.column_stack([rows, originals, np.take_along_axis(older, order[:, :NEAR_MISSES], 1)])
