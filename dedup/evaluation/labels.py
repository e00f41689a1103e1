"""A forum's verdicts by row, with all that they imply. Rows are sorted by age."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dedup.clustering.duplicates import connected_components
from dedup.records import Link, Verdicts
from dedup.retrieval.corpus import link_rows
from dedup.scoring.calibration import has_both_classes


@dataclass(frozen=True)
class Labels:
    size: int  # of the forum
    pairs: np.ndarray  # a newer row and an older
    is_duplicate: np.ndarray
    is_reviewed: np.ndarray  # by a moderator who was shown the pair, unlike a closure

    @classmethod
    def of(
        cls, row_of: Mapping[str, int], verdicts: Verdicts, closures: Set[Link], size: int = 0
    ) -> "Labels":
        """Turn verdicts into labels by row.

        Given `size`, `row_of` needs only the judged questions.
        """
        links = sorted(link for link in verdicts if row_of.keys() >= set(link))
        return cls(
            size or len(row_of),
            link_rows(links, row_of),
            np.array([verdicts[link] for link in links], bool),
            np.array([link not in closures for link in links], bool),
        )

    def __len__(self) -> int:
        return len(self.pairs)

    def among(self, rows: range) -> "Labels":
        """Return the labels of the pairs whose newer question is in this range."""
        return self._take((self.pairs[:, 0] >= rows.start) & (self.pairs[:, 0] < rows.stop))

    @property
    def closures(self) -> "Labels":
        """Those that came from the forum, and not from a review of dedup's own pairs."""
        return self._take(~self.is_reviewed)

    def _take(self, kept: np.ndarray) -> "Labels":
        return Labels(self.size, self.pairs[kept], self.is_duplicate[kept], self.is_reviewed[kept])

    @property
    def period(self) -> range:
        """The rows from the first question with a verdict to the last.

        Nobody has looked at the others, so their lack of a verdict means nothing.
        """
        newer = self.pairs[:, 0]
        return range(newer.min(), newer.max() + 1) if len(self) else range(0)

    @property
    def are_reviews(self) -> bool:
        """Whether most verdicts came from reviewing a queue, and not from the forum's closures."""
        reviewed = self.is_duplicate[self.is_reviewed]
        return has_both_classes(reviewed) and 2 * len(reviewed) >= len(self)

    @cached_property
    def groups(self) -> np.ndarray:
        """For each question, the oldest that it is confirmed to repeat, or else itself."""
        confirmed = self.pairs[self.is_duplicate].astype(str).tolist()
        names = np.arange(self.size)
        for member, name in connected_components(confirmed).items():
            names[int(member)] = int(name)
        _, oldest, places = np.unique(names, return_index=True, return_inverse=True)
        return oldest[places]

    def is_positive(self, rows: np.ndarray, older: np.ndarray) -> np.ndarray:
        """For each of the rows' candidates, whether the verdicts make it a duplicate."""
        is_rejected = np.isin(self._keys(rows[:, None], older), self._keys(*self._rejected))
        return np.asarray((self.groups[rows, None] == self.groups[older]) & ~is_rejected)

    def is_negative(self, rows: np.ndarray, older: np.ndarray) -> np.ndarray:
        asked = self._keys(self.groups[rows, None], self.groups[older])
        is_separated = np.isin(asked, self._keys(*self.groups[self._rejected]))
        return np.asarray(is_separated & ~self.is_positive(rows, older))

    @property
    def _rejected(self) -> np.ndarray:
        return np.asarray(self.pairs[~self.is_duplicate].T)

    def _keys(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum(one, other) * self.size + np.minimum(one, other))
