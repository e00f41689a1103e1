"""What went out to moderators and what came back: exports, their pairs, and the files read."""

from collections.abc import Iterable, Set
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from dedup.records import Link, now
from dedup.store import bulk
from dedup.store.schema import exported, exports, sheet_versions


class Export(NamedTuple):
    id: str
    sheet: str  # its name in the review folder, if a run wrote it there
    due_at: datetime  # from then on, the review folder sends its unjudged pairs again


class Version(NamedTuple):
    """A file as it was saved at one time. Moving or renaming it makes no other version."""

    content: str  # a digest
    modified: int  # in nanoseconds


def load_exports(db: sa.Connection) -> dict[str, Export]:
    return {row.id: Export(*row) for row in bulk.stream(db, exports.select())}


def load_sent(db: sa.Connection) -> dict[Link, str]:
    """Return each pair that was sent out for review, with the id of the export that sent it."""
    return {Link(*row[:2]): row.export for row in bulk.stream(db, exported.select())}


def save_export(db: sa.Connection, export: Export, sent: Set[Link]) -> None:
    """Note an export, and the pairs that it has used up."""
    before = db.execute(exports.select().where(exports.c.id == export.id)).first()
    if not before or export.sheet:  # equal exports share an id, and a run's says the most
        bulk.delete(db, exports.c.id, [export.id])
        bulk.insert(db, exports, [export])
    if not sent:
        return
    earlier = load_sent(db)
    bulk.insert(db, exported, ((*link, export.id) for link in sorted(sent - earlier.keys())))
    if export.sheet:
        is_pair = (exported.c[end] == sa.bindparam(f"{end}_") for end in Link._fields)
        again = [{"first_id_": one, "second_id_": other} for one, other in earlier.keys() & sent]
        bulk.execute(db, exported.update().where(*is_pair).values(export=export.id), again)


def make_due(db: sa.Connection, ids: Iterable[str]) -> None:
    bulk.update(db, exports.update().values(due_at=now()), exports.c.id, ids)


def load_versions(db: sa.Connection) -> dict[Version, set[str]]:
    """Return each version that has been read in full, with the exports that its rows came from."""
    rows = bulk.stream(db, sheet_versions.select())
    return {Version(row.content, row.modified): set(row.exports.split()) for row in rows}


def save_versions(db: sa.Connection, read: dict[Version, set[str]]) -> None:
    unknown = read.keys() - load_versions(db).keys() if read else ()
    bulk.insert(db, sheet_versions, ((*key, " ".join(sorted(read[key]))) for key in unknown))
