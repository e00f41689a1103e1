"""The features of an adapted model, which has a weight for each; docs/adapting.md defines them.

Each is scaled so that 1 is a large step, since all weights share one L2 penalty.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from dedup.models.info import Adaptation
from dedup.scoring.calibration import Calibration

if TYPE_CHECKING:  # these import torch, which a night that only learns does without
    from dedup.retrieval.candidates import Candidates
    from dedup.retrieval.corpus import Corpus

# These names are the keys of the weights in model.json.
FEATURES = (
    *("text", "meaning", "wording", "days_apart", "posts_apart", "same_category"),
    *("times_original", "group_size", "group_meaning", "group_support", "often_closed"),
)
STORED_DTYPE = np.dtype("<f4")
WEIGHT_DECIMALS = 4
COSINE_SCALE = 10
TFIDF_WEIGHT = 0.15  # beside the cosine, in the softmax over a question's candidates
MASKED = -1000


def text_alone(base: str) -> Adaptation:
    """The weights that leave a model's scores as they are."""
    return Adaptation(base=base, weights={"text": 1}, bias=0)


def weights_of(adaptation: Adaptation) -> np.ndarray:
    return np.array([adaptation.weights.get(name, 0) for name in FEATURES], float)


def linear_logits(adaptation: Adaptation, features: np.ndarray) -> np.ndarray:
    return np.asarray((features * weights_of(adaptation)).sum(-1) + adaptation.bias)


def rescaled(adaptation: Adaptation, calibration: Calibration) -> Adaptation:
    slope, shift = calibration
    weights = {name: round(slope * w, WEIGHT_DECIMALS) for name, w in adaptation.weights.items()}
    bias = round(slope * adaptation.bias + shift, WEIGHT_DECIMALS)
    return adaptation.model_copy(update={"weights": weights, "bias": bias})


class DuplicateHistory:
    """The confirmed duplicates, as they stood when each question was asked.

    Questions are rows sorted by age, and each of `links` is a newer row and an older one. A link
    counts only after its newer question, so no question sees its own label or a later one.
    """

    def __init__(
        self, size: int, links: np.ndarray, vectors: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self._size = size
        links = links[np.lexsort(links.T[::-1])]
        self._closures = np.sort(self._key(links[:, 1], links[:, 0]))
        self._is_closed = np.isin(np.arange(size), links[:, 0])
        # Union-find without path compression, so that every earlier state can still be read.
        self._parent, self._joined = np.arange(size), np.full(size, size)

        members = np.unique(links)
        sums = dict(zip(members.tolist(), vectors(members), strict=True))
        sizes = dict.fromkeys(sums, 1)
        states = {self._key(row, row): (1, sums[row]) for row in sums}
        for newer, older in links.tolist():
            smaller, larger = sorted(map(self._root, (newer, older)), key=sizes.__getitem__)
            if smaller != larger:
                self._parent[smaller], self._joined[smaller] = larger, newer
                sizes[larger] += sizes[smaller]
                sums[larger] = sums[larger] + sums[smaller]
                states[self._key(larger, newer)] = sizes[larger], sums[larger]
        self._keys = np.array(sorted(states), np.int64)
        self._sizes = np.array([states[key][0] for key in self._keys], np.int64)
        self._sums = np.array([states[key][1] for key in self._keys], np.float32)

    def group(self, rows: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """The representative of each row's group of confirmed duplicates, before `asked`."""
        while (has_parent := self._joined[rows] < asked).any():
            rows = np.where(has_parent, self._parent[rows], rows)
        return rows

    def is_closed(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._is_closed[rows])

    def times_original(self, rows: np.ndarray, asked: np.ndarray) -> np.ndarray:
        first, last = (self._closures.searchsorted(self._key(rows, at)) for at in (0, asked))
        return np.asarray(last - first)

    def size(self, groups: np.ndarray, asked: np.ndarray) -> np.ndarray:
        is_linked, states = self._states(groups, asked)
        sizes = np.ones(groups.shape, np.int64)
        sizes[is_linked] = self._sizes[states]
        return sizes

    def centroids(self, groups: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """The unit centroid of each group, which must have two members or more."""
        sums = self._sums[self._states(groups, asked)[1]]
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-6))

    def _states(self, groups: np.ndarray, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, last = (self._keys.searchsorted(self._key(groups, at)) for at in (0, asked))
        return last > first, last[last > first] - 1

    def _key(self, rows: Any, times: Any) -> Any:
        """Return keys that sort by row, and then by time."""
        return rows * (self._size + 1) + times

    def _root(self, row: int) -> int:
        while self._parent[row] != row:
            row = int(self._parent[row])
        return row


def pair_features(
    candidates: "Candidates",
    predictions: np.ndarray,
    vectors: np.ndarray,
    cosines: np.ndarray,
    corpus: "Corpus",
    history: DuplicateHistory,
) -> np.ndarray:
    """Return the features by question and candidate. A missing candidate's are arbitrary.

    `vectors` are the tower's of the questions, and `cosines` are theirs with their candidates'.
    """
    exists, older, questions = candidates.exists, candidates.older_or_own, corpus.questions
    asked = np.broadcast_to(candidates.rows[:, None], exists.shape)
    logits, tfidf_cosines = predictions[..., 0], predictions[..., 1]
    place, older_place = corpus.places[asked], corpus.places[older]

    groups = history.group(older, asked)
    sizes = history.size(groups, asked)
    group_cosines, is_grouped = cosines.copy(), sizes > 1
    if is_grouped.any():
        centroids = history.centroids(groups[is_grouped], asked[is_grouped])
        group_cosines[is_grouped] = (centroids * vectors[is_grouped.nonzero()[0]]).sum(1)

    similarities = COSINE_SCALE * (cosines + TFIDF_WEIGHT * tfidf_cosines)
    softmax = np.exp(np.where(exists, similarities, MASKED))
    softmax /= softmax.sum(1, keepdims=True).clip(min=1e-30)
    same_group = groups[:, :, None] == groups[:, None, :]
    days = (questions.dates[asked] - questions.dates[older]) / np.timedelta64(1, "D")
    features = {
        "text": logits,
        "meaning": COSINE_SCALE * cosines,
        "wording": COSINE_SCALE * tfidf_cosines / 2,
        "days_apart": np.log1p(np.nan_to_num(days)) / 2,
        "posts_apart": np.log((place - older_place + 1) / (place + 1)) / 2,
        "same_category": questions.categories[asked] == questions.categories[older],
        "times_original": np.log1p(history.times_original(older, asked)),
        "group_size": np.log(sizes),
        "group_meaning": COSINE_SCALE * (group_cosines - cosines),
        "group_support": 4 * (same_group * softmax[:, None, :]).sum(2),
        "often_closed": 2 * (softmax * history.is_closed(older)).sum(1, keepdims=True),
    }
    return np.stack([np.broadcast_to(features[name], older.shape) for name in FEATURES], axis=2)
