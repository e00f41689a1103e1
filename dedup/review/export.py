"""Pairs, clusters and verdicts as CSV."""

import csv
import logging
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path

from dedup.batches import batched
from dedup.errors import InputError
from dedup.files import writing
from dedup.records import Link, Verdicts
from dedup.review.cells import as_text, pair_key
from dedup.review.sheet import VERDICT_WORDS, read_sheet
from dedup.store import Store, memory, results, verdicts, views

log = logging.getLogger(__name__)

PAIRS_AT_ONCE = 900
PAIR_COLUMNS = [
    *("pair", "verdict", "score", "question_id", "original_id"),
    *("question_title", "original_title", "question_excerpt", "original_excerpt"),
    *("question_created_at", "original_created_at", "question_url", "original_url"),
]
CLUSTER_COLUMNS = [
    *("cluster_id", "question_id", "is_canonical", "score", "size"),
    *("title", "excerpt", "created_at", "url"),
]
VERDICT_COLUMNS = ["pair", "verdict", "question_id", "original_id", "origin", "decided_at"]

Row = Sequence[object]


def export_pairs(
    store: Store,
    out: Path,
    *,
    everything: bool = False,
    new: bool = False,
    since: datetime | None = None,
    limit: int | None = None,
    separator: str = ",",
) -> int:
    """Write the queue, or every pair that is not rejected. Returns how many."""
    _protect(store, out)
    with store.reading() as db:
        decided = verdicts.load_binding(db)
        pairs: list[tuple[str, str, float | None]]
        if everything:
            pairs = list(views.ranked_pairs(db, 0, since))
            scored = {Link.between(*pair[:2]) for pair in pairs}
            pairs += [(*ends, None) for ends in views.dated(db, decided.keys() - scored, since)]
        else:
            pairs = list(views.queue(db, memory.recall(db).threshold, since))
        left_out = {link for link, is_duplicate in decided.items() if not is_duplicate}
        left_out |= verdicts.load_exported(db) if new else set()
        pairs = [pair for pair in pairs if Link.between(*pair[:2]) not in left_out][:limit]
    _write(out, PAIR_COLUMNS, _pair_rows(store, pairs, decided), separator)
    with store.writing() as db:
        verdicts.mark_exported(db, (Link.between(*pair[:2]) for pair in pairs))
    return len(pairs)


def _pair_rows(
    store: Store, pairs: Iterable[tuple[str, str, float | None]], decided: Verdicts
) -> Iterator[Row]:
    for batch in batched(pairs, PAIRS_AT_ONCE):
        with store.reading() as db:
            posts = views.posts(db, (end for pair in batch for end in pair[:2]))
        for question, original, score in batch:
            if question in posts and original in posts:  # a run may just have removed one
                verdict = "yes" if Link.between(question, original) in decided else ""
                sides = zip(posts[question], posts[original], strict=True)
                cells = [cell for both in sides for cell in both]
                yield [pair_key(question, original), verdict, score, *cells]


def export_clusters(store: Store, out: Path, limit: int | None = None, separator: str = ",") -> int:
    """Write one row for each member, the largest cluster first. Returns how many clusters."""
    _protect(store, out)
    with store.reading() as db:
        found = sorted(results.load_clusters(db).values(), key=lambda c: (-len(c.members), c.id))
        found = found[:limit]
        posts = views.posts(db, (member for cluster in found for member in cluster.members))
    rows = (
        [c.id, key, int(key == c.canonical_id), c.members[key], len(c.members), *posts[key][1:]]
        for c in found
        for key in sorted(c.members, key=lambda key: (key != c.canonical_id, len(key), key))
        if key in posts
    )
    _write(out, CLUSTER_COLUMNS, rows, separator)
    return len(found)


def export_verdicts(store: Store, out: Path, separator: str = ",") -> int:
    """Write every verdict in a form that `dedup import` restores. Returns how many."""
    _protect(store, out)
    with store.reading() as db:
        history = verdicts.history(db)
    rows = (
        [pair_key(*link), VERDICT_WORDS[value][0], *link, origin, decided_at]
        for link, (value, origin, decided_at) in sorted(history.items())
    )
    _write(out, VERDICT_COLUMNS, rows, separator)
    return len(history)


def refuse_own_files(store: Store, out: Path) -> None:
    with store.reading() as db:
        source = (memory.recall(db).forum or "").rsplit(" (", 1)
    own = {store.database.file, Path(source[0]).resolve(), Path(" (".join(source)).resolve()}
    if out.resolve() in own:
        raise InputError(f"{out} is the store or its source. Name another file to write.")


def _protect(store: Store, out: Path) -> None:
    """Never write over the user's data, or over a review that was not imported."""
    refuse_own_files(store, out)
    if not out.is_file():
        return
    try:
        reviewed = {entry.link for entry in read_sheet(out).entries}
    except InputError:
        return
    with store.reading() as db:
        unimported = reviewed - verdicts.history(db).keys()
    if unimported:
        aside = unused_name(out.with_name(f"{out.stem}-reviewed{out.suffix}"))
        out.rename(aside)
        log.warning("%s held verdicts that were never imported. It is now %s.", out, aside)


def unused_name(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return path if not path.exists() else next(name for name in numbered if not name.exists())


def _write(out: Path, header: Sequence[str], rows: Iterable[Row], separator: str) -> None:
    def cell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:.4f}".replace(".", "," if separator == ";" else ".")
        if isinstance(value, datetime):
            return value.isoformat(" ", "seconds")
        return as_text(value, separator) if isinstance(value, str) else value

    # Without the byte order mark, Excel reads the file in the local code page.
    with writing(out, "utf-8-sig") as stream:
        writer = csv.writer(stream, delimiter=separator)
        writer.writerow(header)
        writer.writerows(map(cell, row) for row in rows)
