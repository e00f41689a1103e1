"""Ids and digests as NumPy arrays, so that a million of them are small and quick to compare."""

from collections.abc import Iterable

import numpy as np

from dedup.io.batches import batched, sliced

BATCH_SIZE = 10_000
MIXERS = np.random.default_rng(0).bit_generator.random_raw(4) | 1


def packed(ids: Iterable[str]) -> np.ndarray:
    """Pack ids into one array of UTF-8 strings."""
    parts = [np.array(list(map(str.encode, some)), "S") for some in batched(ids, BATCH_SIZE)]
    return np.concatenate([np.empty(0, "S1"), *parts])


def unpacked(strings: np.ndarray) -> list[str]:
    return list(map(bytes.decode, strings.tolist()))


def is_among(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As np.isin, but without sorting the values, of which there may be millions."""
    if not len(wanted):
        return np.zeros(len(values), bool)
    wanted = np.sort(wanted)
    return np.asarray(wanted.take(wanted.searchsorted(values), mode="clip") == values)


def keys_of(digests: np.ndarray) -> np.ndarray:
    """Shorten text digests to 64-bit numbers, which sort far quicker."""
    words = np.ascontiguousarray(digests, "S32").view("<u8").reshape(-1, 4)
    # In batches that fit the processor's cache.
    keys = [(some ^ some >> 28) @ MIXERS for some in sliced(words, BATCH_SIZE)]
    return np.concatenate([np.empty(0, np.uint64), *keys])
