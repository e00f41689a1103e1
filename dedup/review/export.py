"""Pairs, clusters and verdicts as CSV, as a workbook or as a review page, by the file's name."""

from datetime import UTC
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from dedup.io.files import VERDICT_WORDS
from dedup.records import Link
from dedup.review import page
from dedup.review.output import Row, check_size, is_page, write_table
from dedup.review.selection import PAIR_COLUMNS, Selection, describe_pairs, select_pairs
from dedup.review.sheet import pair_key
from dedup.store import Store, verdicts, views
from dedup.store.verdicts import VerdictLog

CLUSTER_COLUMNS = [
    *("cluster_id", "question_id", "is_canonical", "score", "size"),
    *("title", "excerpt", "created_at", "url"),
]
VERDICT_COLUMNS = ["pair", "verdict", "question_id", "original_id", "origin", "decided_at"]


def export_pairs(
    store: Store, out: Path, wanted: Selection, separator: str = ",", *, if_any: bool = False
) -> int:
    """Returns how many. With `if_any`, no pair means no file."""
    with store.exporting():
        with store.reading() as db:
            log = verdicts.load(db)
            pairs = select_pairs(db, log, wanted)
        if if_any and not pairs:
            return 0
        check_size(out, len(pairs))
        links = {Link.between(*pair[:2]) for pair in pairs}
        shorten = page.long_excerpt if is_page(out) else views.excerpt
        write_table(
            out,
            PAIR_COLUMNS,
            (list(row.values()) for row in describe_pairs(store, log, pairs, shorten)),
            store,
            separator=separator,
            page=partial(_page, store, out, log),
            uses_up_pairs=bool(pairs),
            only_new=wanted.new,
        )
        with store.writing() as db:
            verdicts.mark_exported(db, links)
    return len(pairs)


def export_clusters(store: Store, out: Path, limit: int | None = None, separator: str = ",") -> int:
    """Write one row for each member, the largest cluster first. Returns how many clusters."""
    with store.reading() as db:
        found = views.ranked_clusters(db)[:limit]
        posts = views.posts(db, (member for cluster in found for member in cluster.members))
    rows = (
        [c.id, key, int(key == c.canonical_id), c.members[key], len(c.members), *posts[key][1:]]
        for c in found
        for key in sorted(c.members, key=lambda key: (key != c.canonical_id, len(key), key))
        if key in posts
    )
    write_table(out, CLUSTER_COLUMNS, rows, store, separator=separator)
    return len(found)


def export_verdicts(store: Store, out: Path, separator: str = ",") -> int:
    """Write every verdict in a form that `dedup import` restores. Returns how many."""
    log = store.load_verdicts()
    rows = (
        [pair_key(*link), VERDICT_WORDS[value][0], *link, origin, decided_at]
        for link, (value, origin, decided_at) in sorted(log.items())
    )
    return write_table(out, VERDICT_COLUMNS, rows, store, separator=separator)


def _page(store: Store, out: Path, log: VerdictLog, rows: list[Row]) -> str:
    def with_date(row: dict[str, Any]) -> dict[str, Any]:
        decision = log.get(Link.between(row["question_id"], row["original_id"]))
        return row | {"decided_at": decision and decision.decided_at.replace(tzinfo=UTC)}

    forum = f"{store.database.place} {store.load_metadata().forum}"
    forum_key = sha256(forum.encode(errors="replace")).hexdigest()[:16]
    pairs = (with_date(dict(zip(PAIR_COLUMNS, row, strict=True))) for row in rows)
    return page.render(pairs, forum_key, out.stem)
