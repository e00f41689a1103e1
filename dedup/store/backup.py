"""Saving an older store's verdicts before it is migrated, since they cannot be made again."""

import csv
import tempfile
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sa

from dedup.errors import DedupError
from dedup.io.database import Database
from dedup.io.files import VERDICT_WORDS, writing
from dedup.records import now
from dedup.store import verdicts

# The table as the releases up to 0.2.0 left it.
VERDICTS = sa.table(
    "dedup_verdicts",
    *map(sa.column, ["first_id", "second_id", "origin"]),
    sa.column("is_duplicate", sa.Boolean),
    sa.column("decided_at", sa.DateTime),
)


def save_verdicts(db: sa.Connection, database: Database) -> Path | None:
    """Write a file that `dedup import` reads, and return it. Without verdicts, there is none."""
    rows = _rows(db)
    if not rows:
        return None
    name = f"dedup-verdicts-before-upgrade-{now():%Y-%m-%d-%H%M%S}.csv"
    try:
        return _write((database.file.parent if database.file else Path.cwd()) / name, rows)
    except DedupError:  # a service may start in a folder that it cannot write to
        return _write(Path(tempfile.gettempdir(), name), rows)


def _rows(db: sa.Connection) -> list[list[object]]:
    tables = sa.inspect(db)
    if not tables.has_table(VERDICTS.name):  # a migration on MySQL was killed as it renamed it
        return []
    if any(column["name"] == "is_duplicate" for column in tables.get_columns(VERDICTS.name)):
        return [
            [_pair(first, second), VERDICT_WORDS[is_duplicate][0], origin, decided_at]
            for first, second, origin, is_duplicate, decided_at in db.execute(VERDICTS.select())
        ]
    return [[_pair(*link), *last[:3]] for link, last in verdicts.load(db).items()]


def _pair(*ids: str) -> str:
    return "p" + "_".join(quote(end, safe="").replace("_", "%5F") for end in ids)


def _write(path: Path, rows: list[list[object]]) -> Path:
    with writing(path) as stream:
        csv.writer(stream).writerows([["pair", "verdict", "origin", "decided_at"], *rows])
    return path
