"""What the model made of each distinct text, and the lexicon that it used."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import sqlalchemy as sa

from dedup.errors import DedupError
from dedup.records import Entry
from dedup.store import bulk
from dedup.store.tables import encodings, lexicon, questions

if TYPE_CHECKING:
    import numpy as np


def load_lexicon(db: sa.Connection) -> bytes | None:
    data: bytes | None = db.scalar(sa.select(lexicon.c.data))
    return data


def start_afresh(db: sa.Connection, new_lexicon: bytes) -> None:
    version = (db.scalar(sa.select(lexicon.c.version)) or 0) + 1
    db.execute(encodings.delete())
    db.execute(lexicon.delete())
    db.execute(lexicon.insert().values(version=version, data=new_lexicon))


def existing(db: sa.Connection, digests: Iterable[str]) -> set[str]:
    key = encodings.c.text_digest
    return {row.text_digest for row in bulk.select(db, sa.select(key), key, digests)}


def save(db: sa.Connection, encoded: Iterable[tuple[str, bytes]]) -> None:
    bulk.insert(db, encodings, ({"text_digest": key, "data": data} for key, data in encoded))


def load(db: sa.Connection, record: "np.dtype", entries: Sequence[Entry]) -> "np.ndarray":
    """One record for each entry, in their order."""
    import numpy as np  # not above, where it would slow the commands that need no model

    rows = defaultdict(list)
    for row, entry in enumerate(entries):
        rows[entry.text_digest].append(row)
    records = np.zeros(len(entries), record)
    for digest, data in bulk.stream(db, encodings.select()):
        if len(data) == record.itemsize and digest in rows:
            records[rows.pop(digest)] = np.frombuffer(data, record)
    if rows:
        raise DedupError("Encodings in the store are missing or damaged. Do `dedup run --full`.")
    return records


def delete_unused(db: sa.Connection) -> None:
    used = {row.text_digest for row in bulk.stream(db, sa.select(questions.c.text_digest))}
    stored = {row.text_digest for row in bulk.stream(db, sa.select(encodings.c.text_digest))}
    bulk.delete(db, encodings.c.text_digest, stored - used)
