"""Questions that may be candidates for each other, and the search that suits their number."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from dedup.batches import sliced
from dedup.matching.shelf import Shelf
from dedup.models import Model
from dedup.search.card import CardIndex
from dedup.search.flat import FlatIndex
from dedup.search.inverted import SHORTLIST, InvertedIndex
from dedup.search.vectors import CompactVectors, Index, Vectors, widened

log = logging.getLogger(__name__)

LARGE_POOL, MANY_CANDIDATES = 80_000, 100_000  # from which an index repays its building
AT_ONCE = 8192

Saved = dict[str, np.ndarray]


@dataclass(frozen=True)
class Pool:
    rows: np.ndarray
    vectors: Vectors
    index: Index


@dataclass(frozen=True)
class ShelvedVectors:
    """Worked out whenever they are asked for."""

    shelf: Shelf
    model: Model
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: np.ndarray | slice, /) -> np.ndarray:
        return self.model.search_vectors(self.shelf[self.rows[places]])

    def whole(self) -> np.ndarray:
        parts = list(self._parts())
        width = max(part.shape[1] for part in parts)
        return np.concatenate([widened(part, width) for part in parts])

    def compact(self) -> CompactVectors:
        return CompactVectors(self._parts(), len(self))

    def _parts(self) -> Iterator[np.ndarray]:
        self.shelf.expect(len(self))
        return map(self.__getitem__, sliced(np.arange(len(self)), AT_ONCE))


class Planner:
    """Chooses each pool's search. `kept` holds the inverted indexes from one run to the next."""

    def __init__(self, may_approximate: bool, kept: Mapping[int, Saved] | None = None) -> None:
        self._may_approximate = may_approximate
        self._keeps, self.kept = kept is not None, dict(kept or {})
        self.has_changed = False

    def pool(self, name: int, shelved: ShelvedVectors, keys: np.ndarray, wanted: int) -> Pool:
        """For finding so many candidates in all. A key names the same vector in every run."""
        is_large = len(shelved) >= LARGE_POOL and self._may_approximate
        is_busy = wanted >= MANY_CANDIDATES
        if shelved.model.device.type == "cuda" and (is_busy or not is_large):
            held = shelved.compact() if is_large else shelved.whole()
            try:
                return Pool(shelved.rows, held, CardIndex(held, shelved.model.device))
            except torch.OutOfMemoryError:
                log.warning("The forum does not fit on the GPU, so the processor searches it.")
        if is_large and (is_busy or self._keeps):
            return self._indexed(name, shelved, keys, wanted)
        whole = shelved.whole()
        return Pool(shelved.rows, whole, FlatIndex(whole))

    def _indexed(self, name: int, shelved: ShelvedVectors, keys: np.ndarray, wanted: int) -> Pool:
        saved = self.kept.get(name)
        is_light = saved and SHORTLIST * wanted < len(shelved)
        vectors: Vectors = shelved if is_light else shelved.compact()
        if saved:
            index = InvertedIndex.resume(vectors, keys, saved)
        else:
            index = InvertedIndex.build(vectors)
        if self._keeps and not (saved and np.array_equal(saved["keys"], keys)):
            self.kept[name], self.has_changed = index.saved(keys), True
        return Pool(shelved.rows, vectors, index)
