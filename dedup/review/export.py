"""Pairs, clusters and verdicts as CSV, as a workbook or as a review page, by the file's name."""

import csv
import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, cast

from dedup.errors import InputError
from dedup.io.files import VERDICT_WORDS, writing
from dedup.records import Link
from dedup.review import page, workbook
from dedup.review.overwrite import STDOUT, replacing
from dedup.review.selection import PAIR_COLUMNS, ListedPair, Selection, describe_pairs, select_pairs
from dedup.review.sheet import as_text, pair_key
from dedup.store import Store, verdicts, views
from dedup.store.verdicts import VerdictLog

CLUSTER_COLUMNS = [
    *("cluster_id", "question_id", "is_canonical", "score", "size"),
    *("title", "excerpt", "created_at", "url"),
]
VERDICT_COLUMNS = ["pair", "verdict", "question_id", "original_id", "origin", "decided_at"]

Row = Iterable[object]


def is_page(out: Path) -> bool:
    return out.suffix.lower() in (".html", ".htm")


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
        _check_format(out, len(pairs), is_pairs=True)
        links = {Link.between(*pair[:2]) for pair in pairs}
        with replacing(store, out, log, links, only_new=wanted.new):
            if is_page(out):
                _write_page(store, out, log, pairs)
            else:
                rows = map(dict.values, describe_pairs(store, log, pairs))
                _write_table(out, PAIR_COLUMNS, rows, separator)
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
    _check_format(out, len(posts))
    with store.exporting(), replacing(store, out, store.load_verdicts()):
        _write_table(out, CLUSTER_COLUMNS, rows, separator)
    return len(found)


def export_verdicts(store: Store, out: Path, separator: str = ",") -> int:
    """Write every verdict in a form that `dedup import` restores. Returns how many."""
    log = store.load_verdicts()
    rows = (
        [pair_key(*link), VERDICT_WORDS[value][0], *link, origin, decided_at]
        for link, (value, origin, decided_at) in sorted(log.items())
    )
    _check_format(out, len(log))
    with store.exporting(), replacing(store, out, log):
        _write_table(out, VERDICT_COLUMNS, rows, separator)
    return len(log)


def _check_format(out: Path, rows: int, is_pairs: bool = False) -> None:
    if is_page(out) and not is_pairs:
        raise InputError("A review page shows only pairs. Name a .csv or .xlsx file.")
    most = page.MAX_PAIRS if is_page(out) else workbook.MAX_ROWS if _is_xlsx(out) else rows
    if rows > most:
        raise InputError(
            f"{rows:,} rows are too many for {out.suffix}, which takes {most:,}. "
            "Add --limit, or name a .csv file."
        )


def _is_xlsx(out: Path) -> bool:
    return out.suffix.lower() == ".xlsx"


def _write_page(store: Store, out: Path, log: VerdictLog, pairs: list[ListedPair]) -> None:
    def with_date(row: dict[str, Any]) -> dict[str, Any]:
        decision = log.get(Link.between(row["question_id"], row["original_id"]))
        return row | {"decided_at": decision and decision.decided_at.replace(tzinfo=UTC)}

    forum = f"{store.database.place} {store.load_metadata().forum}"
    forum_key = sha256(forum.encode(errors="replace")).hexdigest()[:16]
    rows = map(with_date, describe_pairs(store, log, pairs, page.long_excerpt))
    with writing(out) as stream:
        stream.write(page.render(rows, forum_key, out.stem))


def _write_table(out: Path, header: Sequence[str], rows: Iterable[Row], separator: str) -> None:
    # A source may not say what is answered or closed, so the store's False is no "no".
    rows = ([("yes" if v else "") if isinstance(v, bool) else v for v in row] for row in rows)
    if _is_xlsx(out):
        with writing(out) as stream:
            workbook.write_workbook(cast(BinaryIO, stream.buffer), header, rows)
        return

    def cell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:.4f}".replace(".", "," if separator == ";" else ".")
        if isinstance(value, datetime):
            return value.isoformat(" ", "seconds")
        return as_text(value, separator) if isinstance(value, str) else value

    # Without the byte order mark, Excel reads a file in the local code page.
    with _stdout() if out == STDOUT else writing(out, "utf-8-sig") as stream:
        writer = csv.writer(stream, delimiter=separator)
        writer.writerow(header)
        writer.writerows(map(cell, row) for row in rows)


@contextmanager
def _stdout() -> Iterator[io.TextIOWrapper]:
    """In UTF-8, whatever the locale."""
    stream = io.TextIOWrapper(sys.stdout.buffer, "utf-8", newline="")
    try:
        yield stream
    finally:
        stream.detach()  # which flushes it, and leaves standard output open
