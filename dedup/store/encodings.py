"""Each distinct text's record, and the corpus statistics that it was encoded with.

A reranker's embeddings are kept in the same way, in a table of their own.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import sqlalchemy as sa

from dedup.errors import DedupError
from dedup.io.batches import batched
from dedup.io.keys import keys_of, packed, unpacked
from dedup.store import bulk
from dedup.store.schema import corpus_stats, encodings

# From this many records, and this share of them, one pass beats looking each one up.
MIN_FOR_TABLE_SCAN, SHARE_FOR_TABLE_SCAN = 5000, 0.25
BATCH_SIZE = 2000


def load_stats(db: sa.Connection) -> bytes | None:
    data: bytes | None = db.scalar(sa.select(corpus_stats.c.data))
    return data


def save_stats(db: sa.Connection, stats: bytes) -> None:
    db.execute(corpus_stats.insert().values(version=1, data=stats))


def count(db: sa.Connection) -> int:
    return bulk.count(db, encodings)


def digests(db: sa.Connection, table: sa.Table) -> Iterator[str]:
    return (row[0] for row in bulk.stream(db, sa.select(table.c.text_digest)))


def existing(
    db: sa.Connection, wanted: Iterable[str], table: sa.Table = encodings
) -> Iterator[str]:
    key = table.c.text_digest
    return (row[0] for row in bulk.select(db, sa.select(key), key, wanted))


def save(
    db: sa.Connection, keys: Sequence[str], records: np.ndarray, table: sa.Table = encodings
) -> None:
    bulk.insert(db, table, zip(keys, records.view(f"V{records.itemsize}").tolist(), strict=True))


def delete(db: sa.Connection, keys: Sequence[str], table: sa.Table) -> None:
    bulk.delete(db, table.c.text_digest, keys)


def load(
    db: sa.Connection, record: np.dtype, wanted: np.ndarray, table: sa.Table = encodings
) -> np.ndarray:
    """Return one record for each of these digests, in their order."""
    records = np.empty(len(wanted), f"V{record.itemsize}")  # NumPy copies raw bytes faster
    for positions, some in load_batches(db, record, wanted, table=table):
        records[positions] = some.view(records.dtype)
    return records.view(record)


def load_batches(
    db: sa.Connection, record: np.dtype, wanted: np.ndarray, *, table: sa.Table = encodings
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield these digests' records in any order, each batch with its positions in `wanted`."""
    keys, missing = keys_of(wanted), len(wanted)
    order = keys.argsort()
    keys = keys[order]
    if missing < MIN_FOR_TABLE_SCAN or missing < SHARE_FOR_TABLE_SCAN * bulk.count(db, table):
        rows = bulk.select(db, table.select(), table.c.text_digest, sorted(set(unpacked(wanted))))
    else:
        rows = bulk.stream(db, table.select())
    for batch in batched((row for row in rows if len(row[1]) == record.itemsize), BATCH_SIZE):
        found = keys_of(packed(digest for digest, _ in batch))
        data = np.frombuffer(b"".join(data for _, data in batch), f"V{record.itemsize}")
        # A record may be wanted any number of times.
        ends = keys.searchsorted(found, "right")
        counts = ends - keys.searchsorted(found)
        positions = order[np.arange(counts.sum()) + (ends - counts.cumsum()).repeat(counts)]
        missing -= len(positions)
        yield positions, data.repeat(counts).view(record)
    if missing:
        raise DedupError("Encodings in the store are missing or damaged. Do `dedup run --full`.")
