"""Encode batches of texts on an executor, with the host's cores feeding a GPU."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import ceil

import numpy as np

from dedup.executors import Executor
from dedup.executors.local import MAX_THREADS
from dedup.io.batches import sliced
from dedup.models.base import Model
from dedup.models.device import halve_on_oom
from dedup.records import Text
from dedup.text.tfidf import CorpusStats

MIN_TEXTS_FOR_PROCESSES = 100_000  # each process must first import torch
BYTES_PER_TEXT = 100  # at the least


def balanced_batches(rows: np.ndarray, max_size: int) -> list[np.ndarray]:
    """Cut the work into equal batches, as many for each thread, so that none of them idles."""
    if len(rows) <= max_size:  # a single batch has all the cores
        return sliced(rows, max_size)
    rounds = ceil(len(rows) / (MAX_THREADS * max_size))
    return np.array_split(rows, min(rounds * MAX_THREADS, len(rows)))


def encode_batches(
    executor: Executor,
    model: Model,
    stats: CorpusStats,
    batches: Iterable[Sequence[Text]],
    count: int,
) -> Iterator[np.ndarray]:
    """Yield each batch's records, in order. There are `count` texts in all."""
    preprocess = model.preprocessor(stats)
    if preprocess and _is_host_bound(model, count):
        inputs = executor.map_python(preprocess, batches, BYTES_PER_TEXT * count)
        embed = partial(halve_on_oom, model.encode_preprocessed, np.concatenate)
        encoded = executor.map_tensors(embed, (batch for _, batch in inputs))
        return (records for _, records in encoded)
    encode = partial(halve_on_oom, partial(model.encode, stats=stats), np.concatenate)
    return (records for _, records in executor.map_tensors(encode, batches))


def _is_host_bound(model: Model, count: int) -> bool:
    """Tell whether a GPU would wait for one Python process to tokenize its texts."""
    return model.device.type == "cuda" and count >= MIN_TEXTS_FOR_PROCESSES
