"""Write any table to a command's OUT: a CSV, a workbook, an HTML page or standard output.

A file that is already there is replaced only if it is byte for byte as dedup wrote it.
"""

import csv
import io
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from hashlib import file_digest
from itertools import count, islice
from pathlib import Path
from typing import Any, BinaryIO, cast

from xxhash import xxh3_64

from dedup.errors import DedupError, InputError
from dedup.io.batches import batched
from dedup.io.files import writing
from dedup.review import workbook
from dedup.review.sheet import as_texts
from dedup.store import Store, metadata

log = logging.getLogger(__name__)

STDOUT = Path("-")
MAX_PAGE_ROWS = 20_000  # a review page of so many pairs takes about 70 MB
ROWS_PER_BATCH = 1000
DIGESTS_KEPT = 1000  # of the last files written
FLAGS = {True: "yes", False: ""}  # a source may not say what is answered, so False is no "no"

Row = Sequence[Any]
Page = Callable[[list[Row]], str]


def is_page(out: Path) -> bool:
    return out.suffix.lower() in (".html", ".htm")


def max_rows(out: Path) -> int | None:
    """Return how many rows a file of this name can take, or None if there is no limit."""
    if is_page(out):
        return MAX_PAGE_ROWS
    return workbook.MAX_ROWS if out.suffix.lower() == ".xlsx" else None


def write_table(
    out: Path,
    columns: Sequence[str],
    rows: Iterable[Row],
    store: Store | None = None,
    *,
    separator: str = ",",
    page: Page | None = None,
    uses_up_pairs: bool = False,
    only_new: bool = False,
) -> int:
    """Write the rows in the format that the name `out` asks for, and return their number.

    A value is text, a number, a bool, a datetime or None. `page` turns the rows into HTML.
    Call this outside any transaction. The last two arguments are those of `replacing`.
    """
    if is_page(out) and not page:
        raise InputError("A review page shows only pairs. Name a .csv or .xlsx file.")
    if most := max_rows(out):
        rows = list(islice(rows, most + 1))
        check_size(out, len(rows))
    with replacing(store, out, uses_up_pairs=uses_up_pairs, only_new=only_new):
        if not isinstance(rows, list) or not most:
            # Without the byte order mark, Excel reads a file in the local code page.
            with _stdout() if out == STDOUT else writing(out, "utf-8-sig") as stream:
                return _write_csv(stream, columns, rows, separator)
        with writing(out) as stream:
            if page and is_page(out):
                stream.write(page(rows))
            else:
                cells = ([FLAGS[v] if isinstance(v, bool) else v for v in row] for row in rows)
                workbook.write_workbook(cast(BinaryIO, stream.buffer), columns, cells)
        return len(rows)


def check_size(out: Path, rows: int) -> None:
    if (most := max_rows(out)) and rows > most:
        raise InputError(
            f"{out.suffix} takes {most:,} rows, and there are more. "
            "Add --limit, or name a .csv file."
        )


def _write_csv(
    stream: io.TextIOWrapper, columns: Sequence[str], rows: Iterable[Row], separator: str
) -> int:
    writer, written = csv.writer(stream, delimiter=separator), 0
    writer.writerow(columns)
    for batch in batched(rows, ROWS_PER_BATCH):
        by_column = (_csv_cells(values, separator) for values in zip(*batch, strict=True))
        writer.writerows(zip(*by_column, strict=True))
        written += len(batch)
    return written


def _csv_cells(values: Sequence[Any], separator: str) -> Sequence[Any]:
    """Format the values of one column together, which is several times quicker than one by one."""
    if len(set(map(type, values))) > 1:
        return [_csv_cells([value], separator)[0] for value in values]
    match values[0]:
        case str():
            return as_texts(values, separator)
        case bool():
            return [FLAGS[value] for value in values]
        case float():
            point = "," if separator == ";" else "."
            return [f"{value:.4f}".replace(".", point) for value in values]
        case datetime():
            return [value.isoformat(" ", "seconds") for value in values]
    return values


@contextmanager
def _stdout() -> Iterator[io.TextIOWrapper]:
    """Yield standard output in UTF-8, whatever the locale."""
    stream = io.TextIOWrapper(sys.stdout.buffer, "utf-8", newline="")
    try:
        yield stream
    finally:
        stream.detach()  # which flushes it, and leaves standard output open


@contextmanager
def replacing(
    store: Store | None, out: Path, *, uses_up_pairs: bool = False, only_new: bool = False
) -> Iterator[None]:
    """Clear the way for the caller to write `out`, and then remember that file as ours.

    A file that is not ours is renamed. Without a store no file is known to be ours. An export of
    `only_new` pairs also keeps a file that has used up pairs, since it will not list those again.
    """
    if out == STDOUT:
        yield
        return
    written = {}
    if store:
        _refuse_own_files(store, out)
        written = store.load_metadata().written or {}
    if out.is_file() and out.stat().st_size:
        has_used_up_pairs = written.get(content_digest(out))
        if not store:
            _set_aside(out, "earlier", "exists already")
        elif has_used_up_pairs is None:
            _set_aside(out, "reviewed", "may hold someone's notes, or verdicts never imported")
        elif has_used_up_pairs and only_new:
            _set_aside(out, "earlier", "holds pairs that --new will not list again")
    yield
    if store and out.is_file():
        digest = content_digest(out)
        with if_writable(store), store.writing() as db:
            written = metadata.load(db).written or {}
            kept = [item for item in written.items() if item[0] != digest][-DIGESTS_KEPT:]
            metadata.save(db, written=dict(kept) | {digest: uses_up_pairs})


@contextmanager
def if_writable(store: Store) -> Iterator[None]:
    """Let a user who may only read the store still write files, of which it then knows nothing."""
    with suppress(DedupError), store.database.explaining("store"):
        yield


def content_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return str(file_digest(stream, cast(Any, xxh3_64)).hexdigest())


def unused_name(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return path if not path.exists() else next(name for name in numbered if not name.exists())


def _refuse_own_files(store: Store, out: Path) -> None:
    source = (store.load_metadata().forum or "").rsplit(" (", 1)
    own = {store.database.file, Path(source[0]).resolve(), Path(" (".join(source)).resolve()}
    if out.resolve() in own:
        raise InputError(f"{out} is the store or its source. Name another file to write.")


def _set_aside(out: Path, label: str, reason: str) -> None:
    file = out.resolve() if out.is_symlink() else out
    aside = file.rename(unused_name(file.with_stem(f"{file.stem}-{label}")))
    log.warning("%s %s. It is now %s.", out, reason, aside)
