"""Replies, their links to other topics, and suggestions."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0004"
down_revision = "0003"

ID = sa.String(191)
MOMENT = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb")
BYTES = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")


def upgrade() -> None:
    _create(
        "dedup_replies",
        sa.Column("id", ID, primary_key=True),
        sa.Column("question_id", ID, nullable=False),
        sa.Column("row_hash", sa.BigInteger, nullable=False),
        sa.Column("created_at", MOMENT),
        sa.Column("author", sa.String(32), nullable=False),
        sa.Column("accepted", sa.Boolean, nullable=False),
        sa.Column("excerpt", sa.Text, nullable=False),
        sa.Column("terms", BYTES, nullable=False),
    )
    _index("dedup_replies", "question_id")
    _index("dedup_replies", "row_hash")
    _create(
        "dedup_reply_links",
        sa.Column("reply_id", ID, primary_key=True),
        sa.Column("linked_id", ID, primary_key=True),
    )
    _index("dedup_reply_links", "linked_id")
    _create(
        "dedup_changed_topics",
        sa.Column("question_id", ID, primary_key=True),
        sa.Column("since", MOMENT),
    )
    _create(
        "dedup_suggestion_searches",
        sa.Column("question_id", ID, primary_key=True),
        sa.Column("data", BYTES, nullable=False),
    )
    _create(
        "dedup_suggestions",
        sa.Column("question_id", ID, primary_key=True),
        sa.Column("original_id", ID, primary_key=True),
        sa.Column("score", sa.Double, nullable=False),
        sqlite_with_rowid=False,  # which would store each key twice
    )
    op.execute("DELETE FROM dedup_suggestions")
    op.execute(
        "INSERT INTO dedup_suggestions SELECT question_id, original_id, score FROM dedup_pairs"
    )


# MySQL cannot roll DDL back, so these go on from wherever an earlier attempt was killed.


def _create(name: str, *columns: sa.Column[Any], **more: Any) -> None:
    if not sa.inspect(op.get_bind()).has_table(name):
        options: dict[str, Any] = {"engine": "InnoDB", "charset": "utf8mb4"}
        options["collate"] = "utf8mb4_bin"
        dialect = "mariadb" if op.get_bind().dialect.name == "mariadb" else "mysql"
        op.create_table(name, *columns, **{f"{dialect}_{k}": v for k, v in options.items()}, **more)


def _index(table: str, column: str) -> None:
    name = f"{table}_by_{column}"
    if all(old["name"] != name for old in sa.inspect(op.get_bind()).get_indexes(table)):
        op.create_index(name, table, [column])
