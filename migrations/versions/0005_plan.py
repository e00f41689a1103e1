"""What each stored result was made from, in one place, and the tables that keep nights exact."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql
from xxhash import xxh3_128_hexdigest

revision = "0005"
down_revision = "0004"

ID = sa.String(191)
MOMENT = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb")
FEATURES = [
    *("text", "meaning", "wording", "days_apart", "posts_apart", "same_category"),
    *("times_original", "group_size", "group_meaning", "group_support", "often_closed"),
]
FITTED_VERDICTS = """
    SELECT first_id, second_id, is_duplicate
    FROM dedup_verdicts JOIN dedup_pair_features ON question_id = {} AND original_id = {}
    WHERE is_fitted
"""

memory = sa.table("dedup_memory", sa.column("name"), sa.column("value"))


def upgrade() -> None:
    _create(
        "dedup_departures",
        sa.Column("id", ID, primary_key=True),
        sa.Column("created_at", MOMENT),
        sa.Column("text_digest", sa.String(32), nullable=False),
        sa.Column("category", sa.Text, nullable=False),
    )
    _create(
        "dedup_scored_links",
        sa.Column("first_id", ID, primary_key=True),
        sa.Column("second_id", ID, primary_key=True),
    )
    _create(
        "dedup_reranked",
        sa.Column("question_id", ID, primary_key=True),
        sa.Column("reach", sa.Double, nullable=False),
    )
    db = op.get_bind()
    old = {name: json.loads(value) for name, value in db.execute(memory.select())}
    if not old.get("encoder"):
        return
    new: dict[str, Any] = {"inputs": _inputs(old)}
    if learned := old.get("learned"):
        new["learned"] = learned | {"verdicts": _fitted_verdicts(db)}
    # The last evaluation counted dedup's own pairs towards its recall.
    gone = "encoder", "lexicon_size", "matcher", "inference", "evaluation", *new
    db.execute(memory.delete().where(memory.c.name.in_(gone)))
    db.execute(memory.insert(), [{"name": k, "value": json.dumps(v)} for k, v in new.items()])


def _inputs(old: dict[str, Any]) -> dict[str, Any]:
    """All results but the pairs stand, so the next run encodes nothing again for this."""
    settings, reranker = old.get("matcher") or {}, old.get("reranker") or {}
    statistics = {"model": old["encoder"], "size": old["lexicon_size"]}
    shortcuts = {"shortcuts": settings.get("shortcuts", True)}
    inputs = {
        "statistics": statistics,
        "records": statistics | shortcuts,
        "embeddings": {"reranker": reranker.get("fingerprint")} | shortcuts,
    }
    if learned := old.get("learned"):
        inputs["features"] = {"model": learned["model"], "names": FEATURES}
    return {
        name: of for name, of in inputs.items() if old.get("full") != "asked" or name == "features"
    }


def _fitted_verdicts(db: sa.Connection) -> str:
    """The digest of the verdicts behind the learned weights. A withdrawn one spoils it."""
    ends = "first_id", "second_id"
    queries = (sa.text(FITTED_VERDICTS.format(*order)) for order in (ends, ends[::-1]))
    rows = [row for query in queries for row in db.execute(query)]
    verdicts = sorted((one, other, None if yes is None else bool(yes)) for one, other, yes in rows)
    return xxh3_128_hexdigest(json.dumps(verdicts).encode())


def _create(name: str, *columns: sa.Column[Any]) -> None:
    """MySQL cannot roll DDL back, so this goes on from wherever an earlier attempt was killed."""
    if not sa.inspect(op.get_bind()).has_table(name):
        options: dict[str, Any] = {"engine": "InnoDB", "charset": "utf8mb4"}
        options["collate"] = "utf8mb4_bin"
        dialect = "mariadb" if op.get_bind().dialect.name == "mariadb" else "mysql"
        op.create_table(name, *columns, **{f"{dialect}_{k}": v for k, v in options.items()})
