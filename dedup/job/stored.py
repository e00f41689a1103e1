"""A stored forum as retrieval needs it: its records on demand, and its cached search indexes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from dedup.retrieval.corpus import IndexState
from dedup.retrieval.question_index import QuestionIndex
from dedup.retrieval.vectors import EmbeddingCache
from dedup.store import Store, encodings
from dedup.store.cache import INDEXES, Cache


def stored_records(store: Store, index: QuestionIndex, dtype: np.dtype) -> EmbeddingCache:
    def load(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with store.reading() as db:
            yield from encodings.load_batches(db, dtype, index.digests[rows])

    return EmbeddingCache(len(index), dtype, load)


def load_index_states(cache: Cache) -> dict[int, IndexState]:
    """By partition."""
    states: dict[int, IndexState] = defaultdict(dict)
    for name, array in (cache.load(INDEXES) or {}).items():
        partition, _, part = name.partition(".")
        states[int(partition)][part] = array
    return dict(states)


def save_index_states(cache: Cache, states: Mapping[int, IndexState], forum_size: int) -> None:
    arrays = {
        f"{partition}.{part}": state[part] for partition, state in states.items() for part in state
    }
    cache.save(INDEXES, arrays, forum_size)
