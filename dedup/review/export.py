"""Pairs, clusters and verdicts as CSV, as a workbook or as a review page, by the file's name."""

from collections.abc import Sequence
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from hashlib import sha256
from pathlib import Path

import sqlalchemy as sa

from dedup.records import Link, now
from dedup.review import page
from dedup.review.output import Row, check_size, if_writable, is_page, write_table
from dedup.review.selection import PAIR_COLUMNS, ListedPair, Selection, pair_rows, select_pairs
from dedup.review.sheet import pair_key
from dedup.store import Store, sheets, verdicts, views
from dedup.store.verdicts import MODERATOR, VerdictLog

RESENT_AFTER = timedelta(days=14)  # by the review folder, if nobody has judged the pair by then
PAIRS_HASHED = 100  # for an export's id
CLUSTER_COLUMNS = [
    *("cluster_id", "question_id", "is_canonical", "score", "size"),
    *("title", "excerpt", "created_at", "url"),
]
VERDICT_COLUMNS = ["pair", "verdict", "question_id", "original_id", "origin", "decided_at"]


def export_pairs(store: Store, out: Path, wanted: Selection, separator: str = ",") -> int:
    """Write the wanted pairs, and return their number."""
    with store.exporting():
        with store.reading() as db:
            log = verdicts.load(db)
            pairs = select_pairs(db, log, wanted)
        uses_up_pairs = wanted.new or wanted.is_queue
        write_pairs(
            store, out, log, pairs, separator, uses_up_pairs=uses_up_pairs, only_new=wanted.new
        )
    return len(pairs)


def write_pairs(
    store: Store,
    out: Path,
    log: VerdictLog,
    pairs: Sequence[ListedPair],
    separator: str,
    *,
    uses_up_pairs: bool,
    only_new: bool = False,
    is_nightly: bool = False,
) -> None:
    """Write a sheet or a page. The pairs that it uses up are left out of later `--new` exports."""
    check_size(out, len(pairs))
    with store.reading() as db:
        export = _export_id(db, log, pairs)
    write_table(
        out,
        PAIR_COLUMNS,
        pair_rows(store, log, pairs, export, whole_bodies=is_page(out)),
        store,
        separator=separator,
        page=partial(_page, store, out, log),
        uses_up_pairs=uses_up_pairs and bool(pairs),
        only_new=only_new,
    )
    sent = {Link.between(*pair[:2]) for pair in pairs} if uses_up_pairs else set()
    record = sheets.Export(export, out.name if is_nightly else "", now() + RESENT_AFTER)
    with nullcontext() if only_new or is_nightly else if_writable(store), store.writing() as db:
        sheets.save_export(db, record, sent)


def _export_id(db: sa.Connection, log: VerdictLog, pairs: Sequence[ListedPair]) -> str:
    """Return an id that differs between forums, and once moderators have decided anything more.

    It is not random, so that the same store always gives the same file.
    """
    first = [pair[:2] for pair in pairs[:PAIRS_HASHED]]
    titles = sorted(views.titles(db, {end for pair in first for end in pair}).items())
    decisions = sum(row.origin == MODERATOR for rows in log.history.values() for row in rows)
    return "x" + sha256(ascii((first, titles, len(pairs), decisions)).encode()).hexdigest()[:12]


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
        [
            pair_key(*link),
            last.verdict.value,
            *link,
            last.origin,
            last.decided_at.replace(microsecond=0),
        ]
        for link, last in sorted(log.items())
    )
    return write_table(out, VERDICT_COLUMNS, rows, store, separator=separator)


def _page(store: Store, out: Path, log: VerdictLog, rows: list[Row]) -> str:
    # The authors' key is random and lasts as long as the store, whatever the source is called.
    secret = store.load_metadata().author_key or store.database.place
    forum_key = sha256(f"page {secret}".encode(errors="replace")).hexdigest()[:16]
    recorded = {
        link: max(last.decided_at, last.stated_at or last.decided_at)
        for link, last in log.items()
        if last.origin == MODERATOR
    }
    pairs = (dict(zip(PAIR_COLUMNS, row, strict=True)) for row in rows)
    return page.render(pairs, forum_key, out.stem, recorded)
