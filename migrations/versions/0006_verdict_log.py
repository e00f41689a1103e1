"""Verdicts become a log with a row for each decision, and a sent pair remembers its export."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0006"
down_revision = "0005"

ID = sa.String(191)
DIGEST = sa.String(32)
MOMENT = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb")
WORDS = {True: "yes", False: "no", None: "undo"}

# MySQL cannot roll DDL back, so each step goes on from wherever an earlier attempt was killed.


def upgrade() -> None:
    if "is_duplicate" in _columns("dedup_verdicts"):
        log = _create(
            "dedup_verdict_log",
            sa.Column("first_id", ID, primary_key=True),
            sa.Column("second_id", ID, primary_key=True),
            sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
            sa.Column("verdict", sa.String(16), nullable=False),
            sa.Column("origin", sa.String(16), nullable=False),
            sa.Column("decided_at", MOMENT, nullable=False),
            sa.Column("export", DIGEST, nullable=False),
            sa.Column("stated_at", MOMENT),
            sa.Column("reviewer", DIGEST, nullable=False),
            sa.Column("file", sa.Text, nullable=False),
        )
        op.execute(log.delete())
        op.bulk_insert(log, _old_verdicts())
        op.drop_table("dedup_verdicts")
    if _columns("dedup_verdict_log"):
        op.rename_table("dedup_verdict_log", "dedup_verdicts")
    if _columns("dedup_sheet_verdicts"):
        op.drop_table("dedup_sheet_verdicts")

    _create(
        "dedup_sheet_versions",
        sa.Column("content", DIGEST, primary_key=True),
        sa.Column("modified", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("exports", sa.Text, nullable=False),
    )
    exports = _create(
        "dedup_exports",
        sa.Column("id", DIGEST, primary_key=True),
        sa.Column("sheet", sa.String(64), nullable=False),
        sa.Column("due_at", MOMENT, nullable=False),
    )
    if "export" not in _columns("dedup_exported"):
        op.add_column(
            "dedup_exported", sa.Column("export", DIGEST, nullable=False, server_default="")
        )
    # All that earlier releases sent counts as one export, made today.
    op.execute(exports.delete().where(exports.c.id == ""))
    if op.get_bind().scalar(sa.text("SELECT 1 FROM dedup_exported LIMIT 1")):
        due_at = datetime.now(UTC).replace(tzinfo=None) + timedelta(days=14)
        op.bulk_insert(exports, [{"id": "", "sheet": "", "due_at": due_at}])


def _old_verdicts() -> list[dict[str, Any]]:
    """Each verdict in force, and then what each sheet last said, which is no news from now on."""
    db, ends = op.get_bind(), (sa.column("first_id", ID), sa.column("second_id", ID))
    value, time = sa.column("is_duplicate", sa.Boolean), sa.column("decided_at", MOMENT)
    said = defaultdict(list)
    sheets = sa.select(*ends, value, sa.column("sheet", DIGEST)).select_from(
        sa.table("dedup_sheet_verdicts")
    )
    for first, second, is_duplicate, sheet in db.execute(sheets).all():
        if first:  # a sheet without verdicts had one empty row
            said[first, second].append((WORDS[is_duplicate], sheet))

    held = sa.select(*ends, value, sa.column("origin", sa.String), time).select_from(
        sa.table("dedup_verdicts")
    )
    rows = defaultdict(list)
    for first, second, is_duplicate, origin, decided_at in db.execute(held).all():
        verdict = WORDS[is_duplicate]
        sheet = next((sheet for word, sheet in said[first, second] if word == verdict), "")
        rows[first, second].append((verdict, origin, decided_at, sheet))
    for pair, copies in said.items():
        decided_at = rows[pair][0][2] if rows[pair] else datetime(1970, 1, 1)
        rows[pair] += [(verdict, "copy", decided_at, sheet) for verdict, sheet in copies]
    return [
        {"first_id": first, "second_id": second, "number": number, "export": "", "file": ""}
        | dict(zip(("verdict", "origin", "decided_at", "reviewer"), row, strict=True))
        for (first, second), own in rows.items()
        for number, row in enumerate(own)
    ]


def _columns(table: str) -> list[str]:
    tables = sa.inspect(op.get_bind())
    return (
        [column["name"] for column in tables.get_columns(table)] if tables.has_table(table) else []
    )


def _create(name: str, *columns: sa.Column[Any]) -> sa.TableClause:
    if not _columns(name):
        options: dict[str, Any] = {"engine": "InnoDB", "charset": "utf8mb4"}
        options["collate"] = "utf8mb4_bin"
        dialect = "mariadb" if op.get_bind().dialect.name == "mariadb" else "mysql"
        op.create_table(name, *columns, **{f"{dialect}_{k}": v for k, v in options.items()})
    return sa.table(name, *(sa.column(column.name, column.type) for column in columns))
