"""The review folder: read the verdicts in its sheets, and write tonight's and the to-do list."""

import os
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from dedup.clustering.duplicates import undecided
from dedup.config import Config, ReviewConfig
from dedup.errors import DedupError, InputError
from dedup.records import Link, Pair, in_utc, now
from dedup.review.decisions import Reading
from dedup.review.export import write_pairs
from dedup.review.importing import (
    Known,
    apply,
    at_most,
    contradiction_warning,
    list_faults,
    read,
    version_of,
)
from dedup.review.output import max_rows, unused_name
from dedup.review.selection import ListedPair, Selection, select_pairs
from dedup.review.todo import tasks, write_todo
from dedup.store import Store, metadata, questions, sheets, verdicts
from dedup.store.sheets import Version
from dedup.store.verdicts import VerdictLog

# The last four cannot be read, but may hold verdicts, so they are reported.
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".numbers")
TODO_NAME = re.compile(r"todo(-reviewed(-\d+)?)?")  # the list, or one that someone wrote in
SHEETS_NAMED, ROWS_NAMED = 5, 10  # in one warning
SHORT_SHEET = 20  # pairs; a sheet of fewer is topped up from under the threshold
TOP_UP_FLOOR = 0.6  # of the threshold


class Imported(NamedTuple):
    verdicts: int  # that were new or changed
    warnings: list[str]


class Sent(NamedTuple):
    sheet: Path | None  # None on a night without new pairs
    pairs: int
    warnings: list[str]


def open_folder(config: ReviewConfig) -> Path:
    folder = Path(config.folder or ".").absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {folder}: {error.strerror}. Check review.folder."
        ) from None
    return folder


def import_folder(store: Store, config: Config) -> Imported:
    """Log the new verdicts of every sheet in the folder and its subfolders. None is written to."""
    folder = open_folder(config.review)
    files = sorted(_files(folder))
    with store.reading() as db:
        known_versions = sheets.load_versions(db)
    versions, readings, faults = _read_changed(files, config, known_versions)

    with store.writing() as db:
        imported, once = 0, list[str]()
        if readings:
            known = Known(db, verdicts.load(db), (reading.sheet for reading in readings.values()))
            summary = apply(db, known, list(_checked(readings, known, faults)))
            imported = summary.applied
            once += summary.disagreements
            once += at_most(list(map(contradiction_warning, summary.contradictions)))
        # A faulty sheet is read and reported each night, until it is mended or put in a subfolder.
        retried = {path: fault for path, fault in faults.items() if path.parent == folder}
        once += at_most([fault for path, fault in faults.items() if path not in retried])
        exports = {
            path: readings[path].sheet.exports if path in readings else known_versions.get(version)
            for path, version in versions.items()
        }
        done = {versions[path]: exports[path] or set() for path in versions.keys() - retried.keys()}
        sheets.save_versions(db, done)
        present = {path.name for path in files}.union(*filter(None, exports.values()))
        once += _recall_lost_sheets(db, present)
        metadata.hold_warnings(db, once)
    in_use = [
        f"{path} is open in a spreadsheet. Unsaved verdicts wait for a later run."
        for path in versions
        if any(path.with_name(name).exists() for name in _lock_names(path.name))
    ]
    return Imported(imported, [*at_most(list(retried.values())), *at_most(in_use), *once])


def _files(folder: Path) -> Iterator[Path]:
    """Yield all but hidden files. Sync tools keep their trash in hidden folders."""
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = (name for name in subfolders if not name.startswith("."))
        yield from (Path(parent, name) for name in names if not name.startswith((".", "~$")))


def _lock_names(name: str) -> tuple[str, str]:
    return f"~${name}", f".~lock.{name}#"  # Excel's and LibreOffice's


def _read_changed(
    files: list[Path], config: Config, known: dict[Version, set[str]]
) -> tuple[dict[Path, Version], dict[Path, Reading], dict[Path, str]]:
    """Return each sheet's version, the rows of those that are new, and why some are unreadable."""
    source, contents = Path(config.source.url or "").resolve(), {key.content for key in known}
    versions, readings, faults = {}, {}, {}
    for path in files:
        is_sheet = path.suffix.lower() in SUFFIXES and not TODO_NAME.fullmatch(path.stem)
        if not is_sheet or not path.is_file() or path.resolve() == source:
            continue
        try:
            versions[path] = version = version_of(path)
            if version not in known:
                saved_at = in_utc(datetime.fromtimestamp(version.modified / 1e9, UTC))
                is_old = version.content in contents
                readings[path] = replace(read(path), saved_at=saved_at, is_old_version=is_old)
        except InputError as error:
            faults[path] = str(error)
        except OSError as error:
            faults[path] = f"Cannot read {path}: {error.strerror}."
    return versions, readings, faults


def _checked(
    readings: dict[Path, Reading], known: Known, faults: dict[Path, str]
) -> Iterator[Reading]:
    """Yield this forum's sheets without their faulty rows, and add the rest to `faults`."""
    for path, reading in readings.items():
        try:
            known.check(reading.sheet)
        except InputError as error:
            faults[path] = str(error)
            continue
        if reading.sheet.faults:
            heading = f"These rows of {path} were left out, and are imported once they are mended:"
            faults[path] = list_faults(heading, reading.sheet, ROWS_NAMED)
        yield reading


def _recall_lost_sheets(db: sa.Connection, present: Set[str]) -> list[str]:
    """Have the pairs of lost sheets sent again. `present` has the folder's exports and names."""
    lost = {
        export.id: export.sheet
        for export in sheets.load_exports(db).values()
        if export.sheet and export.due_at > now() and present.isdisjoint((export.id, export.sheet))
    }
    if not lost:
        return []
    sheets.make_due(db, lost)
    sent = {link: lost[export] for link, export in sheets.load_sent(db).items() if export in lost}
    here = questions.known(db, {end for link in sent for end in link})
    pairs = (Pair(*link, 0) for link in sent if here.issuperset(link))
    left = undecided(pairs, verdicts.binding(db, verdicts.load(db)))
    if not left:
        return []
    names = sorted({sent[Link(*pair[:2])] for pair in left})
    named = ", ".join(names[:SHEETS_NAMED]) + ", …" * (len(names) > SHEETS_NAMED)
    return [
        f"{named} left the review folder with {len(left):,} pair{'s' * (len(left) > 1)} "
        "unjudged. Those that are still in the queue are sent again."
    ]


def send_sheet(store: Store, config: ReviewConfig) -> Sent:
    """Write the pairs that were in no earlier export, and those that were sent but never judged."""
    folder, warnings = open_folder(config), []
    with store.exporting():
        out = unused_name(folder / f"pairs-{date.today()}.{config.format}")
        with store.reading() as db:
            log = verdicts.load(db)
            pairs = _tonights_pairs(db, log, config)
        if (most := max_rows(out)) and len(pairs) > most:
            warnings.append(
                f"{out.name} holds the likeliest {most:,} pairs, which is all that it can take. "
                f"The other {len(pairs) - most:,} wait for later nights."
            )
            del pairs[most:]
        if not pairs:
            return Sent(None, 0, [])
        separator = ";" if config.semicolons else ","
        write_pairs(store, out, log, pairs, separator, uses_up_pairs=True, is_nightly=True)
    _share(out)
    return Sent(out, len(pairs), warnings)


def _tonights_pairs(db: sa.Connection, log: VerdictLog, config: ReviewConfig) -> list[ListedPair]:
    wanted = Selection(
        new=True,
        top=config.top,
        since=now() - timedelta(days=config.days) if config.days else None,
        kind=config.kind,
        open_only=config.open,
        limit=config.limit,
    )
    exports, sent = sheets.load_exports(db), sheets.load_sent(db)
    pairs = select_pairs(db, log, wanted, sent.keys())
    judged, today = log.in_force(), now()
    due = {link for link in sent if exports[sent[link]].due_at <= today and link not in judged}
    if due:
        # The folder's own pairs come back however old their questions have become.
        own = {link for link in due if exports[sent[link]].sheet and not config.top}
        for links, since in ((own, None), (due - own, wanted.since)):
            again = replace(wanted, since=since, limit=None)
            found = select_pairs(db, log, again, sent.keys() - links) if links else []
            pairs += [pair for pair in found if Link.between(*pair[:2]) in links]
    # A quiet night has no sheet to top up, but a forum whose queue starts empty gets its first.
    room = min(config.top_up, min(SHORT_SHEET, config.limit or SHORT_SHEET) - len(pairs))
    if room > 0 and wanted.is_queue and (pairs or not sent):
        floor = TOP_UP_FLOOR * metadata.load(db).threshold
        listed = sent.keys() | {Link.between(*pair[:2]) for pair in pairs}
        pairs += select_pairs(db, log, replace(wanted, threshold=floor, limit=room), listed)
    return pairs[: config.limit]


def renew_todo(store: Store, config: ReviewConfig) -> list[str]:
    """Keep the current to-do list in the folder, from the first night that it has a row."""
    out = open_folder(config) / f"todo.{config.format}"
    with store.reading() as db:
        left = tasks(db, config.reply)[: max_rows(out)]
    try:
        if left or out.exists():
            write_todo(store, out, left, ";" if config.semicolons else ",")
    except (DedupError, OSError) as error:  # on a network share, a spreadsheet may have it locked
        return [f"The to-do list is out of date. {error}"]
    return []


def _share(sheet: Path) -> None:
    """Let whoever may write to the folder fill the sheet in, whatever the job's umask."""
    folder = sheet.parent.stat()
    writers = folder.st_mode & 0o022
    with suppress(OSError):  # a network share may have no such rights, or not be ours to change
        sheet.chmod(sheet.stat().st_mode | writers | writers << 1)
        if writers and sheet.stat().st_gid != folder.st_gid:
            os.chown(sheet, -1, folder.st_gid)
