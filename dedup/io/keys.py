"""Ids and digests as NumPy arrays, so that a million of them are small and quick to compare."""

from collections.abc import Iterable

import numpy as np

from dedup.io.batches import batched, sliced

BATCH_SIZE = 10_000
BLOOM_BITS = 4  # so one in 16 or fewer of the other values passes the filter
MIXERS = np.random.default_rng(0).bit_generator.random_raw(4) | 1


def packed(ids: Iterable[str]) -> np.ndarray:
    """Ids as one array of UTF-8 strings."""
    parts = [np.array(list(map(str.encode, some)), "S") for some in batched(ids, BATCH_SIZE)]
    return np.concatenate([np.empty(0, "S1"), *parts])


def unpacked(strings: np.ndarray) -> list[str]:
    return list(map(bytes.decode, strings.tolist()))


def is_among(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As np.isin, but quick for many among few: a Bloom filter spares most of them the search."""
    is_found = np.zeros(len(values), bool)
    if not len(wanted):
        return is_found
    bits = len(wanted).bit_length() + BLOOM_BITS
    is_set = np.zeros(2**bits, bool)
    is_set[_hashes(wanted.astype(values.dtype), bits)] = True
    rows, wanted = np.flatnonzero(is_set[_hashes(values, bits)]), np.sort(wanted)
    likely = values[rows]
    is_found[rows] = wanted.take(wanted.searchsorted(likely), mode="clip") == likely
    return is_found


def _hashes(values: np.ndarray, bits: int) -> np.ndarray:
    """Multiply-shift hashes of strings or of 64-bit numbers."""
    width = -(-values.itemsize // 8)
    padded = np.ascontiguousarray(values, f"S{8 * width}" if values.dtype.kind == "S" else None)
    words = padded.view("<u8").reshape(-1, width)
    return np.asarray(words @ np.resize(MIXERS, width) >> 64 - bits).view(np.int64)


def keys_of(digests: np.ndarray) -> np.ndarray:
    """Text digests as 64-bit numbers, which sort far quicker."""
    words = np.ascontiguousarray(digests, "S32").view("<u8").reshape(-1, 4)
    # In batches that fit the processor's cache.
    keys = [(some ^ some >> 28) @ MIXERS for some in sliced(words, BATCH_SIZE)]
    return np.concatenate([np.empty(0, np.uint64), *keys])
