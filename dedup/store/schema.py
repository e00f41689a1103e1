"""The store's tables as they are today, and creating, migrating and dropping them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any
from weakref import WeakSet

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from dedup.records import ID_LENGTH

Processor = Callable[[Any], Any]

# A PostgreSQL database in an encoding such as LATIN1 holds only some characters, so the rest are
# escaped. An escape starts with the control character SUB, which no cleaned text holds.
NEEDS_ESCAPE = re.compile("[^\x00-\x19\x1b-\x7f]")
ESCAPE = re.compile("\x1a([0-9a-f]+);")

_escaping: WeakSet[sa.Dialect] = WeakSet()  # each connection has a dialect of its own

REVISION = "0006"
VERSION_TABLE = "dedup_alembic_version"

ID = sa.String(ID_LENGTH)
DIGEST = sa.String(32)
MOMENT = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb")
BYTES = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")

all_tables = sa.MetaData()

PACKAGE = Path(__file__).parent.parent
# A checkout keeps the migrations beside the package, a wheel inside it.
IS_WHEEL = (PACKAGE / "migrations").is_dir()
MIGRATIONS = (PACKAGE if IS_WHEEL else PACKAGE.parent) / "migrations"

version = sa.Table(VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.String))


def enable_escaping_if_needed(db: sa.Connection) -> None:
    if db.scalar(sa.text("SHOW server_encoding")) != "UTF8":
        _escaping.add(db.dialect)


def is_escaping(db: sa.Connection) -> bool:
    return db.dialect in _escaping


def escape_row(table: sa.Table, row: Sequence[Any]) -> list[Any]:
    """Escape a row's text for COPY, which bypasses SQLAlchemy's types."""
    cells = zip(table.c, row, strict=True)
    return [_escape(value) if isinstance(c.type, AnyText) else value for c, value in cells]


class AnyText(sa.TypeDecorator[str]):
    """TEXT that comes back as it went in, so that scores do not depend on the store's encoding."""

    impl = sa.Text
    cache_ok = True

    def bind_processor(self, dialect: sa.Dialect) -> Processor | None:
        return _escape if dialect in _escaping else None

    def result_processor(self, dialect: sa.Dialect, coltype: Any) -> Processor | None:
        return _unescape if dialect in _escaping else None


def _escape(text: str | None) -> str | None:
    return text and NEEDS_ESCAPE.sub(lambda found: f"\x1a{ord(found[0]):x};", text)


def _unescape(text: str | None) -> str | None:
    return text and ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)


class State(StrEnum):
    """How far a question has come. Each step is committed, so a killed run goes on from it."""

    ARRIVED = "arrived"  # new or edited: newer questions may need matching again because of it
    STALE = "stale"  # to be matched against older questions
    SCORED = "scored"  # its pairs wait in dedup_pending_pairs
    PUBLISHED = "published"
    TOUCHED = "touched"  # its pairs stand, but new votes may make it canonical
    REMOVED = "removed"  # gone from the source; deleted when the run publishes


def _table(name: str, key: str, nullable: str = "", index: str = "", **columns: Any) -> sa.Table:
    return sa.Table(
        name,
        all_tables,
        *(sa.Column(c, kind, nullable=c in nullable.split()) for c, kind in columns.items()),
        sa.PrimaryKeyConstraint(*key.split()),
        *(sa.Index(f"{name}_by_{column}", column) for column in index.split()),
    )


def _pair_table(name: str, index: str = "") -> sa.Table:
    columns: dict[str, Any] = {"question_id": ID, "original_id": ID, "score": sa.Double}
    return _table(name, key="question_id original_id", index=index, **columns)


# Public: forums read these with their own SQL.
pairs = _pair_table("dedup_pairs", index="original_id")
clusters = _table("dedup_clusters", key="id", id=sa.Integer, canonical_id=ID, size=sa.Integer)
members = _table(
    "dedup_cluster_members",
    key="question_id",
    index="cluster_id",
    cluster_id=sa.Integer,
    question_id=ID,
    score=sa.Double,
)
suggestions = _pair_table("dedup_suggestions")

# Private.
questions = _table(
    "dedup_questions",
    key="id",
    nullable="created_at reach",
    index="state",
    id=ID,
    row_digest=DIGEST,
    title_digest=DIGEST,
    text_digest=DIGEST,  # empty for a post without a word
    title=AnyText,
    body=AnyText,
    created_at=MOMENT,
    category=AnyText,
    url=AnyText,
    votes=sa.Integer,
    answered=sa.Boolean,
    author=DIGEST,  # a keyed hash, or empty
    closed=sa.Boolean,
    first_seen_at=MOMENT,
    state=sa.String(16),
    reach=sa.Double,  # its similarity to its last candidate
)
departures = _table(  # see store/dependencies.py, also for the next two
    "dedup_departures",
    key="id",
    nullable="created_at",
    id=ID,
    created_at=MOMENT,
    text_digest=DIGEST,
    category=AnyText,
)
scored_links = _table("dedup_scored_links", key="first_id second_id", first_id=ID, second_id=ID)
reranked = _table("dedup_reranked", key="question_id", question_id=ID, reach=sa.Double)
replies = _table(
    "dedup_replies",
    key="id",
    nullable="created_at",
    index="question_id row_hash",
    id=ID,
    question_id=ID,
    row_hash=sa.BigInteger,  # of the source's raw row
    created_at=MOMENT,
    author=DIGEST,
    accepted=sa.Boolean,
    excerpt=AnyText,
    terms=BYTES,  # 32-bit hashes of its distinct words
)
reply_links = _table(
    "dedup_reply_links", key="reply_id linked_id", index="linked_id", reply_id=ID, linked_id=ID
)
changed_topics = _table(  # those whose changes the suggestions have yet to follow
    "dedup_changed_topics", key="question_id", nullable="since", question_id=ID, since=MOMENT
)
suggestion_searches = _table(  # what was retrieved for each question whose suggestions stand
    "dedup_suggestion_searches", key="question_id", question_id=ID, data=BYTES
)
encodings = _table("dedup_encodings", key="text_digest", text_digest=DIGEST, data=BYTES)
reranker_embeddings = _table(
    "dedup_reranker_embeddings", key="text_digest", text_digest=DIGEST, data=BYTES
)
corpus_stats = _table("dedup_lexicon", key="version", version=sa.Integer, data=BYTES)
pending_pairs = _pair_table("dedup_pending_pairs")
pair_features = _table(
    "dedup_pair_features",
    key="question_id original_id",
    question_id=ID,
    original_id=ID,
    data=BYTES,
    is_fitted=sa.Boolean,
)
verdicts = _table(  # the verdict log; store/verdicts.py explains its columns
    "dedup_verdicts",
    key="first_id second_id number",
    nullable="stated_at",
    first_id=ID,
    second_id=ID,
    number=sa.Integer,  # among the pair's rows, in the order in which they were added
    verdict=sa.String(16),
    origin=sa.String(16),
    decided_at=MOMENT,
    export=DIGEST,
    stated_at=MOMENT,
    reviewer=DIGEST,
    file=AnyText,
)
exports = _table("dedup_exports", key="id", id=DIGEST, sheet=sa.String(64), due_at=MOMENT)
exported = _table(
    "dedup_exported", key="first_id second_id", first_id=ID, second_id=ID, export=DIGEST
)
sheet_versions = _table(
    "dedup_sheet_versions",
    key="content modified",
    content=DIGEST,
    modified=sa.BigInteger,
    exports=sa.Text,
)
runs = _table(
    "dedup_runs",
    key="id",
    nullable="summary error",
    id=sa.Integer,
    started_at=MOMENT,
    status=sa.String(16),
    summary=sa.Text,
    error=AnyText,
)
metadata = sa.Table(
    "dedup_memory",
    all_tables,
    sa.Column("name", sa.String(64), primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)


def revision(db: sa.Connection) -> str | None:
    return db.scalar(sa.select(version)) if sa.inspect(db).has_table(VERSION_TABLE) else None


def upgrade(db: sa.Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": db})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")


def probe(db: sa.Connection) -> None:
    """Use each right that a run needs, on a table that is gone again afterwards."""
    for statement in (
        "DROP TABLE IF EXISTS dedup_probe",  # first, as MySQL cannot roll the next one back
        "CREATE TABLE dedup_probe (id INTEGER PRIMARY KEY, n INTEGER)",
    ):
        db.exec_driver_sql(statement)
    try:
        db.exec_driver_sql("CREATE INDEX dedup_probe_by_n ON dedup_probe (n)")
        db.exec_driver_sql("INSERT INTO dedup_probe VALUES (1, 1)")
        db.exec_driver_sql("UPDATE dedup_probe SET n = 2")
        db.exec_driver_sql("DELETE FROM dedup_probe")
    finally:
        with suppress(sa.exc.DBAPIError):  # PostgreSQL does nothing more after an error
            db.exec_driver_sql("DROP TABLE dedup_probe")


def drop(db: sa.Connection) -> None:
    """Drop the tables that we made, and no other that happens to start with dedup_."""
    all_tables.drop_all(db)
    version.drop(db, checkfirst=True)
