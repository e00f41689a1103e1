"""Check files of verdicts against the store, log what is new in them, and update the clusters."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa
from xxhash import xxh3_128_hexdigest

from dedup.clustering.duplicates import contradictions
from dedup.clustering.stored import update_clusters
from dedup.errors import InputError
from dedup.io.files import column_key
from dedup.records import Link, Verdict, in_utc
from dedup.review.decisions import Disagreement, Reading, disagreements, new_decisions
from dedup.review.output import content_digest
from dedup.review.sheet import Sheet, SheetRow, read_sheet
from dedup.store import Store, metadata, sheets, verdicts, views
from dedup.store.sheets import Version
from dedup.store.verdicts import MODERATOR, VerdictLog

FAULTS_SHOWN = 50
PAIRS_NAMED = 5  # in one warning
WARNINGS_SHOWN = 20  # of one kind


@dataclass
class ImportSummary:
    """What an import changed. `dedup import --json` prints these fields."""

    confirmed: int
    rejected: int
    related: int
    withdrawn: int
    unchanged: int
    waiting: int  # verdicts on a question that is not in the store now
    clusters: int
    contradictions: list[list[str]]
    overruled: int  # closures that a moderator's verdict outweighs; they count as unchanged
    outdated: int  # verdicts that a later one outweighs; so do they
    disagreements: list[str]  # a sentence for each two files that disagree

    @property
    def applied(self) -> int:
        return self.confirmed + self.rejected + self.related + self.withdrawn


def import_verdicts(store: Store, path: Path, force: bool = False) -> ImportSummary:
    """Import all of a file, or none of it if a row is faulty."""
    version = version_of(path) if path.is_file() else None
    reading = read(path)
    with store.writing() as db:
        # Someone typed a bare list for this import, so it is no old sheet that turned up again.
        is_typed = reading.sheet.is_bare and version not in sheets.load_versions(db)
        reading.is_forced = force or is_typed
        imported = import_whole(db, reading, trust=force)
        sheets.save_versions(db, {version: reading.sheet.exports} if version else {})
    return imported


def version_of(path: Path) -> Version:
    return Version(content_digest(path), path.stat().st_mtime_ns)


def read(path: Path) -> Reading:
    name = os.fsencode(path).decode(errors="replace")
    return Reading(read_sheet(path), name, xxh3_128_hexdigest(os.fsencode(path.resolve())))


def import_whole(db: sa.Connection, reading: Reading, trust: bool = False) -> ImportSummary:
    log, sheet = verdicts.load(db), reading.sheet
    known = Known(db, log, [sheet])
    known.check(sheet, trust)
    if sheet.faults:
        heading = f"Nothing was imported. Mend {sheet.name} and try again:"
        raise InputError(list_faults(heading, sheet))
    return apply(db, known, [reading])


def list_faults(heading: str, sheet: Sheet, most: int = FAULTS_SHOWN) -> str:
    lines = [f"  {place}: {fault}" for place, fault in sorted(sheet.faults)[:most]]
    if len(sheet.faults) > most:
        lines.append(f"  and {len(sheet.faults) - most:,} more")
    return "\n".join([heading, *lines])


class Known:
    """What the store knows of some sheets' pairs, by which it tells its own from another's."""

    def __init__(self, db: sa.Connection, log: VerdictLog, read: Iterable[Sheet]) -> None:
        links = {row.link for sheet in read for row in sheet.entries}
        self.log = log
        self.titles = views.titles(db, {end for link in links for end in link})
        self._exports = sheets.load_exports(db).keys() - {""}
        self._sent = sheets.load_sent(db) if not all(map(self.is_present, links)) else {}

    def is_present(self, link: Link) -> bool:
        return link.first_id in self.titles and link.second_id in self.titles

    def check(self, sheet: Sheet, trust: bool = False) -> None:
        """Turn the rows that are not about this forum into faults, or refuse the whole sheet."""
        is_ours = [trust or self._is_ours(row) for row in sheet.entries]
        if False in is_ours and is_ours.count(False) >= is_ours.count(True):
            stray = sheet.entries[is_ours.index(False)]
            raise InputError(
                f"{sheet.name} seems to be another forum's, so none of it was imported: on "
                f"{stray.place}, {self._mismatch(stray)}. If it is this forum's, "
                "give it to `dedup import --force`."
            )
        # Closures and backups may name deleted posts, but not only those.
        may_wait = not sheet.is_review and any(self.is_present(row.link) for row in sheet.entries)
        kept = []
        for row, fits in zip(sheet.entries, is_ours, strict=True):
            was_seen = row.link in self.log.history or row.link in self._sent
            if fits is False:
                sheet.faults.append((row.place, self._mismatch(row)))
            elif fits or was_seen or may_wait or self.is_present(row.link):
                kept.append(row)
            else:
                absent = min(end for end in row.link if end not in self.titles)
                sheet.faults.append((row.place, f"this forum has no question {absent}"))
        sheet.entries = kept

    def _is_ours(self, row: SheetRow) -> bool | None:
        """Forums number their topics alike, so ids prove nothing. None means there is no sign."""
        if row.export in self._exports:
            return True
        if compared := self._compared_titles(row):
            return any(_is_alike(*titles) for titles in compared.values())
        return False if row.export and self.is_present(row.link) else None

    def _compared_titles(self, row: SheetRow) -> dict[str, tuple[str, str]]:
        both = {key: (row.titles[key], self.titles.get(key, "")) for key in row.titles}
        return {key: titles for key, titles in both.items() if all(map(_letters, titles))}

    def _mismatch(self, row: SheetRow) -> str:
        # The titles stay out of it, since the store keeps a run's warnings for good.
        if compared := self._compared_titles(row):
            return f"question {min(compared)} has another title here"
        return f"the export {row.export} is not one of this store's"


def _letters(title: str) -> str:
    return column_key(title[:500])


def _is_alike(one: str, other: str) -> bool:
    """A title may have gained a label since, and a spreadsheet may have spoiled its accents."""
    longest = max(len(_letters(one)), len(_letters(other)))
    for encoding in ("utf-8", "ascii"):
        encoded = (_letters(title).encode(encoding, "ignore") for title in (one, other))
        short, long = sorted(encoded, key=len)
        if short in long and 2 * len(short) >= longest:
            return True
    return False


def apply(db: sa.Connection, known: Known, readings: Sequence[Reading]) -> ImportSummary:
    """Log the new decisions of these checked files, and cluster once for them all."""
    before, now = known.log, in_utc(datetime.now(UTC))
    added = new_decisions(before, readings, now)
    after = verdicts.append(db, before, added)
    changes = Counter(
        after[link].verdict for link in added if _standing(after, link) != _standing(before, link)
    )
    was_binding, binding = verdicts.binding(db, before), verdicts.binding(db, after)
    moved = {end for link, _ in was_binding.items() ^ binding.items() for end in link}
    rows = [row for reading in readings for row in reading.sheet.entries]
    losing = [r for r in rows if r.link in after and after[r.link].verdict != r.verdict]
    return ImportSummary(
        confirmed=changes[Verdict.YES],
        rejected=changes[Verdict.NO],
        related=changes[Verdict.RELATED],
        withdrawn=changes[Verdict.UNDO],
        unchanged=len(rows) - changes.total(),
        waiting=sum(not known.is_present(row.link) for row in rows),
        clusters=update_clusters(db, binding, metadata.load(db).threshold, moved),
        contradictions=[chain for chain in contradictions(binding) if not moved.isdisjoint(chain)],
        overruled=sum(row.origin != MODERATOR for row in losing),
        outdated=sum(row.origin == MODERATOR and not row.is_prefilled for row in losing),
        disagreements=_describe(disagreements(before, after)),
    )


def _standing(log: VerdictLog, link: Link) -> tuple[Verdict, bool] | None:
    """A moderator's yes is news even on a closed pair, since it outlasts a reopening."""
    return (log[link].verdict, log[link].origin == MODERATOR) if link in log else None


def _describe(found: Iterable[Disagreement]) -> list[str]:
    by_files = defaultdict(list)
    for link, winner, loser in found:
        named = f"{' and '.join(link)} ({winner.verdict}, not {loser.verdict})"
        goes_back = (loser.origin, loser.reviewer) == (MODERATOR, winner.reviewer)
        by_files[winner.file, loser.file, goes_back].append(named)
    sentences = []
    for (winner_file, loser_file, goes_back), pairs in by_files.items():
        more = f"; and {len(pairs) - PAIRS_NAMED:,} more" * (len(pairs) > PAIRS_NAMED)
        named = f"questions {'; '.join(pairs[:PAIRS_NAMED])}{more}"
        where = f" They are in {winner_file}." if winner_file not in ("", loser_file) else ""
        if goes_back:
            sentences.append(f"{winner_file} has gone back to its earlier verdicts: {named}.")
        elif loser_file:
            sentences.append(
                f"{loser_file} disagrees with later verdicts, which hold: {named}.{where} "
                "If the first file is right, give it to `dedup import --force`."
            )
        else:
            sentences.append(f"{winner_file} replaces earlier verdicts: {named}.")
    return at_most(sentences)


def at_most(warnings: list[str]) -> list[str]:
    rest = len(warnings) - WARNINGS_SHOWN
    return warnings[:WARNINGS_SHOWN] + [f"There are {rest:,} more like that."] * (rest > 0)


def contradiction_warning(chain: list[str]) -> str:
    return (
        f"Verdicts contradict each other: {chain[0]} and {chain[-1]} are rejected as a pair, yet "
        f"confirmed pairs join them ({' = '.join(chain)}). They stay apart until one of these "
        "verdicts changes."
    )
