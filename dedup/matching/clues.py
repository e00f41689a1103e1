"""What predicts a duplicate. An adapted model has a weight for each clue; docs/adapting.md
says what they mean.

Each is scaled so that a step of 1 is a large one, since fitting holds all weights back alike.
"""

import numpy as np

from dedup.matching.catalogue import Catalogue
from dedup.matching.history import History

CLUES = (
    *("text", "meaning", "wording", "days_apart", "posts_apart", "same_category"),
    *("times_original", "group_size", "group_meaning", "group_support", "often_closed"),
)
STRETCH = 10  # of a cosine
FOCUS_ON_WORDING = 0.15
FAR = -1000


def gather_clues(
    catalogue: Catalogue,
    history: History,
    rows: np.ndarray,
    older: np.ndarray,
    exists: np.ndarray,
    opinions: np.ndarray,
) -> np.ndarray:
    """Question by candidate by clue. Where no candidate exists, the values mean nothing."""
    roster = catalogue.roster
    asked = np.broadcast_to(rows[:, None], older.shape)
    older = np.where(exists, older, asked)
    text, wording = opinions[..., 0], opinions[..., 1]
    vectors = catalogue.vectors(rows)
    meaning = np.column_stack([(catalogue.vectors(some) * vectors).sum(1) for some in older.T])

    groups = history.group(older, asked)
    sizes = history.size(groups, asked)
    group_meaning, many = meaning.copy(), sizes > 1
    if many.any():
        centres = history.centres(groups[many], asked[many])
        group_meaning[many] = (centres * vectors[many.nonzero()[0]]).sum(1)

    # The nearer a candidate, the larger its say.
    say = np.exp(np.where(exists, STRETCH * (meaning + FOCUS_ON_WORDING * wording), FAR))
    say /= say.sum(1, keepdims=True).clip(min=1e-30)
    together = groups[:, :, None] == groups[:, None, :]
    gap = (roster.dates[asked] - roster.dates[older]) / np.timedelta64(1, "D")
    clues = {
        "text": text,
        "meaning": STRETCH * meaning,
        "wording": STRETCH * wording / 2,
        "days_apart": np.log1p(np.nan_to_num(gap)) / 2,
        "posts_apart": np.log((asked - older + 1) / (asked + 1)) / 2,
        "same_category": roster.categories[asked] == roster.categories[older],
        "times_original": np.log1p(history.times_original(older, asked)),
        "group_size": np.log(sizes),
        "group_meaning": STRETCH * (group_meaning - meaning),
        "group_support": 4 * (together * say[:, None, :]).sum(2),
        "often_closed": 2 * (say * history.is_closed(older)).sum(1, keepdims=True),
    }
    return np.stack([np.broadcast_to(clues[name], older.shape) for name in CLUES], axis=2)
