"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0001"
down_revision = None

ID = sa.String(191)
DIGEST = sa.String(32)
MOMENT = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb")
BYTES = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")


def upgrade() -> None:
    _create(
        "dedup_memory",
        _key("name", sa.String(64)),
        _required("value", sa.Text),
    )
    _create(
        "dedup_lexicon",
        _key("version", sa.Integer),
        _required("data", BYTES),
    )
    _create(
        "dedup_questions",
        _key("id", ID),
        _required("row_digest", DIGEST),
        _required("title_digest", DIGEST),
        _required("text_digest", DIGEST),
        _required("title", sa.Text),
        _required("body", sa.Text),
        sa.Column("created_at", MOMENT),
        _required("first_seen_at", MOMENT),
        _required("category", sa.Text),
        _required("url", sa.Text),
        _required("votes", sa.Integer),
        _required("answered", sa.Boolean),
        _required("state", sa.String(16)),
        sa.Column("reach", sa.Double),
        indexed="state",
    )
    _create(
        "dedup_encodings",
        _key("text_digest", DIGEST),
        _required("data", BYTES),
    )
    for name in ("dedup_pairs", "dedup_pending_pairs"):
        _create(
            name,
            _key("question_id", ID),
            _key("original_id", ID),
            _required("score", sa.Double),
            indexed="original_id",
        )
    _create(
        "dedup_clusters",
        _key("id", sa.Integer),
        _required("canonical_id", ID),
        _required("size", sa.Integer),
    )
    _create(
        "dedup_cluster_members",
        _required("cluster_id", sa.Integer),
        _key("question_id", ID),
        _required("score", sa.Double),
        indexed="cluster_id",
    )
    _create(
        "dedup_verdicts",
        _key("first_id", ID),
        _key("second_id", ID),
        sa.Column("is_duplicate", sa.Boolean),
        _required("origin", sa.String(16)),
        _required("decided_at", MOMENT),
    )
    _create(
        "dedup_exported",
        _key("first_id", ID),
        _key("second_id", ID),
    )
    _create(
        "dedup_runs",
        _key("id", sa.Integer),
        _required("started_at", MOMENT),
        _required("status", sa.String(16)),
        sa.Column("summary", sa.Text),
        sa.Column("error", sa.Text),
    )


def _key(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _create(name: str, *columns: sa.Column[Any], indexed: str | None = None) -> None:
    """MySQL cannot roll DDL back, so this goes on from wherever an earlier attempt was killed."""
    inspector = sa.inspect(op.get_bind())
    if not inspector.has_table(name):
        options: dict[str, Any] = {"engine": "InnoDB", "charset": "utf8mb4"}
        options["collate"] = "utf8mb4_bin"
        dialect = "mariadb" if op.get_bind().dialect.name == "mariadb" else "mysql"
        op.create_table(name, *columns, **{f"{dialect}_{k}": v for k, v in options.items()})
    if indexed and not inspector.has_index(name, f"{name}_by_{indexed}"):
        op.create_index(f"{name}_by_{indexed}", name, [indexed])
