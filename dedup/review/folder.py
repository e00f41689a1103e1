"""The review folder: read the verdicts in its sheets, write tonight's, and tell the moderators."""

from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from dedup.config import Config, ReviewConfig
from dedup.errors import DedupError, InputError
from dedup.records import Link, in_utc, now
from dedup.review.export import export_pairs
from dedup.review.importing import apply_sheet, contradiction_warning
from dedup.review.notify import send_notice
from dedup.review.output import unused_name
from dedup.review.selection import Selection
from dedup.review.sheet import SheetRow, read_sheet, sheet_key
from dedup.store import Store, metadata, verdicts

# The last four cannot be read, but may hold verdicts, so they are reported.
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".numbers")
PAIRS_NAMED = 5  # in one warning


class Imported(NamedTuple):
    verdicts: int  # that were new or changed
    warnings: list[str]


class Sent(NamedTuple):
    sheet: str | None  # None on a night without new pairs
    pairs: int
    warnings: list[str]


def import_folder(store: Store, config: Config) -> Imported:
    """Apply what has changed in each sheet, the last saved last. No sheet is written to."""
    total, warnings = 0, list[str]()
    for saved_at, path in _sheets(config):
        try:
            count, notes = _import_changes(store, path, saved_at)
        except InputError as error:
            count, notes = 0, [f"{error}\nThe next run reads it again."]
        if any(path.with_name(name).exists() for name in _lock_names(path.name)):
            notes.append(f"{path} is open in a spreadsheet. Unsaved verdicts wait for a later run.")
        total, warnings = total + count, warnings + notes
    return Imported(total, list(dict.fromkeys(warnings)))


def open_folder(config: ReviewConfig) -> Path:
    folder = Path(config.folder or ".").absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {folder}: {error.strerror}. Check review.folder."
        ) from None
    return folder


def _sheets(config: Config) -> list[tuple[datetime, Path]]:
    source, found = Path(config.source.url or "").resolve(), []
    for path in open_folder(config.review).iterdir():
        is_sheet = path.suffix.lower() in SUFFIXES and not path.name.startswith((".", "~$"))
        if is_sheet and path.is_file() and path.resolve() != source:
            found.append((in_utc(datetime.fromtimestamp(path.stat().st_mtime, UTC)), path))
    return sorted(found)


def _lock_names(name: str) -> tuple[str, str]:
    return f"~${name}", f".~lock.{name}#"  # Excel's and LibreOffice's


def _import_changes(store: Store, path: Path, saved_at: datetime) -> tuple[int, list[str]]:
    """A sheet stays in the folder for weeks, and must not undo the verdicts given since."""
    sheet, key = read_sheet(path), sheet_key(path)
    saved_at = min(saved_at.replace(microsecond=0), now())
    with store.writing() as db:
        last_read, said = verdicts.load_sheet(db, key), sheet.moderators_verdicts()
        if said == last_read and len(said) == len(sheet.entries) and not sheet.faults:
            return 0, []
        log = verdicts.load(db)
        # A sheet under a new name may be a copy, with old verdicts that only look recent.
        copied = verdicts.in_any_sheet(db, said) if last_read is None else set()

        def is_outdated(row: SheetRow) -> bool:
            held = log.get(row.link)
            if not held or held.origin != verdicts.MODERATOR or held.is_duplicate == row.verdict:
                return False
            if row.given_at:
                return row.given_at < held.decided_at
            return saved_at < held.decided_at or row.link in copied

        known = (last_read or {}).items()
        changed = [row for row in sheet.entries if (row.link, row.verdict) not in known]
        outdated = [row.link for row in changed if is_outdated(row) and not row.is_closure]
        sheet.entries = [row for row in changed if not is_outdated(row)]
        imported = apply_sheet(db, log, sheet, saved_at)
        verdicts.save_sheet(db, key, said)
    warnings = list(map(contradiction_warning, imported.contradictions if imported.applied else []))
    return imported.applied, warnings + ([_outdated_warning(path, outdated)] if outdated else [])


def _outdated_warning(path: Path, links: list[Link]) -> str:
    named = "; ".join(" and ".join(link) for link in links[:PAIRS_NAMED])
    return (
        f"{path} disagrees with later verdicts, which hold: questions {named}"
        f"{'; …' * (len(links) > PAIRS_NAMED)}. If the sheet is right, give it to `dedup import`."
    )


def send_sheet(store: Store, config: ReviewConfig) -> Sent:
    """Write the pairs that were in no earlier export, and announce them."""
    out = unused_name(open_folder(config) / f"pairs-{date.today()}.{config.format}")
    wanted = Selection(
        new=True,
        top=config.top,
        since=now() - timedelta(days=config.days) if config.days else None,
        kind=config.kind,
        open_only=config.open,
        limit=config.limit,
    )
    pairs = export_pairs(store, out, wanted, ";" if config.semicolons else ",", if_any=True)
    warnings = _notify(store, config, {out.name: pairs} if pairs else {})
    return Sent(str(out) if pairs else None, pairs, warnings)


def _notify(store: Store, config: ReviewConfig, tonight: dict[str, int]) -> list[str]:
    """A notice that fails is owed to that recipient, for as long as its sheet is in the folder."""

    def keep() -> None:
        with store.writing() as db:
            metadata.save(db, unannounced=owed)

    folder, warnings = open_folder(config), []
    earlier = [*(store.load_metadata().unannounced or []), *[{}] * len(config.notify)]
    owed = [
        {name: pairs for name, pairs in sheets.items() if (folder / name).exists()} | tonight
        for sheets in earlier[: len(config.notify)]
    ]
    keep()
    for number, (url, sheets) in enumerate(zip(config.notify, owed, strict=True), 1):
        if not sheets:
            continue
        total = sum(sheets.values())
        title = f"{total:,} possible duplicate{'s' * (total > 1)} to review"
        body = f"{title}: {', '.join(sheets)}, in {config.link or folder}"
        try:
            send_notice(url, title, body)
        except DedupError as error:
            warnings.append(
                f"No notice went to address {number} of review.notify: {error}. "
                "The next run tries again."
            )
        else:
            sheets.clear()
            keep()
    return warnings
