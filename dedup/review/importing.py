"""Apply a file of verdicts: all of it, or none."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from dedup.clustering.duplicates import contradictions
from dedup.clustering.stored import update_clusters
from dedup.errors import InputError
from dedup.records import Link, now
from dedup.review.sheet import Sheet, read_sheet, sheet_key
from dedup.store import Store, metadata, questions, verdicts
from dedup.store.verdicts import VerdictLog

FAULTS_SHOWN = 50


@dataclass
class ImportSummary:
    confirmed: int
    rejected: int
    withdrawn: int
    unchanged: int
    waiting: int  # verdicts on a question that is not in the store now
    clusters: int
    contradictions: list[list[str]]
    overruled: int  # closures that a moderator's verdict outweighs; they count as unchanged

    @property
    def applied(self) -> int:
        return self.confirmed + self.rejected + self.withdrawn


def import_verdicts(store: Store, path: Path) -> ImportSummary:
    sheet = read_sheet(path)
    with store.writing() as db:
        imported = apply_sheet(db, verdicts.load(db), sheet, now())
        # So that a run does not apply it a second time, if it is in the review folder.
        verdicts.save_sheet(db, sheet_key(path), sheet.moderators_verdicts())
    return imported


def apply_sheet(
    db: sa.Connection, log: VerdictLog, sheet: Sheet, decided_at: datetime
) -> ImportSummary:
    absent = _check(db, log, sheet)

    def is_new(link: Link, verdict: bool | None) -> bool:
        return link not in log or log[link].is_duplicate != verdict

    differing = [entry for entry in sheet.entries if is_new(entry.link, entry.verdict)]
    reviewed = {link for link in log if log[link].origin == verdicts.MODERATOR}
    applied = [entry for entry in differing if not (entry.is_closure and entry.link in reviewed)]
    for origin, is_closure in ((verdicts.MODERATOR, False), (verdicts.CLOSURE, True)):
        decided = {entry.link: entry.verdict for entry in applied if entry.is_closure == is_closure}
        log = verdicts.save(db, log, decided, origin, decided_at)
    binding, changed = verdicts.binding(db, log), {end for entry in applied for end in entry.link}
    given = [entry.verdict for entry in applied]
    return ImportSummary(
        confirmed=given.count(True),
        rejected=given.count(False),
        withdrawn=given.count(None),
        unchanged=len(sheet.entries) - len(applied),
        waiting=absent,
        clusters=update_clusters(db, binding, metadata.load(db).threshold, changed),
        contradictions=contradictions(binding),
        overruled=len(differing) - len(applied),
    )


def _check(db: sa.Connection, log: VerdictLog, sheet: Sheet) -> int:
    """Refuse a sheet with faults. Returns how many of its pairs name an absent question."""
    here = questions.known(db, {end for entry in sheet.entries for end in entry.link})
    absent = [entry for entry in sheet.entries if not here.issuperset(entry.link)]
    # A pair that we once sent out is ours, even if a post has been hidden since.
    ours = log.keys() | verdicts.load_exported(db) if absent else set()
    unknown = [entry for entry in absent if entry.link not in ours]
    faults = list(sheet.faults)
    # Closures may name deleted posts. But if none of them fits, they are another forum's.
    if sheet.is_review or len(unknown) == len(sheet.entries):
        faults += [
            (entry.place, f"this forum has no question {min(set(entry.link) - here)}")
            for entry in unknown
        ]
    if faults:
        lines = [f"  {place}: {fault}" for place, fault in sorted(faults)[:FAULTS_SHOWN]]
        if len(faults) > FAULTS_SHOWN:
            lines.append(f"  and {len(faults) - FAULTS_SHOWN:,} more")
        heading = f"Nothing was imported. Mend {sheet.name} and try again:"
        raise InputError("\n".join([heading, *lines]))
    return len(absent)


def contradiction_warning(chain: list[str]) -> str:
    return (
        f"Verdicts contradict each other: {chain[0]} and {chain[-1]} are rejected as a pair, yet "
        f"confirmed pairs join them ({' = '.join(chain)}). They stay apart until one of these "
        "verdicts changes."
    )
