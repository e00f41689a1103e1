"""What the model made of each distinct text, and the lexicon that it used."""

from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from dedup.store import bulk
from dedup.store.tables import encodings, lexicon, questions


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


def load(db: sa.Connection) -> Iterator[tuple[str, bytes]]:
    return ((key, data) for key, data in bulk.stream(db, encodings.select()))


def delete_unused(db: sa.Connection) -> None:
    used = {row.text_digest for row in bulk.stream(db, sa.select(questions.c.text_digest))}
    stored = {row.text_digest for row in bulk.stream(db, sa.select(encodings.c.text_digest))}
    bulk.delete(db, encodings.c.text_digest, stored - used)
