"""Which rows of a file are new decisions, and which only repeat what the verdict log has.

A row of a review page or a backup says when it was decided. A spreadsheet's cell does not, and a
file's own time can be anything. So a cell is known by its pair and its export: a verdict that was
seen in it before is no news, whatever file it comes in, and another verdict is a correction.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from dedup.records import Link, Verdict
from dedup.review.sheet import Sheet, SheetRow
from dedup.store.verdicts import COPY, MODERATOR, Decision, VerdictLog, deciding


@dataclass
class Reading:
    """One file's rows, and how they reached us."""

    sheet: Sheet
    file: str = ""  # its name, for messages
    path_digest: str = ""
    saved_at: datetime | None = None  # None if the operator gives it now, and so after all others
    is_old_version: bool = False  # its bytes were read before, or it lacks verdicts that it had
    is_forced: bool = False  # its verdicts are decided anew, whatever came before


class Disagreement(NamedTuple):
    link: Link
    winner: Decision
    loser: Decision


def new_decisions(
    log: VerdictLog, readings: Iterable[Reading], now: datetime
) -> dict[Link, list[Decision]]:
    """Return the rows that these files add to the log."""
    said = defaultdict(set)
    for link, decisions in log.history.items():
        for earlier in decisions:
            said[earlier.reviewer, earlier.export].add(link)
    rows = []
    for reading in readings:
        entries = reading.sheet.entries
        had = (said[reading.path_digest, export] for export in reading.sheet.exports or [""])
        is_partial = not set().union(*had) <= {row.link for row in entries}
        own = replace(reading, is_old_version=reading.is_old_version or is_partial)
        rows += [(row, own) for row in entries]
    rows.sort(key=lambda found: found[0].stated_at or found[1].saved_at or now)
    added = defaultdict[Link, list[Decision]](list)
    for row, reading in rows:
        history = [*log.history.get(row.link, ()), *added.get(row.link, ())]
        if decision := _decision(row, reading, history, now):
            added[row.link].append(decision)
    return dict(added)


def _decision(
    row: SheetRow, reading: Reading, history: Sequence[Decision], now: datetime
) -> Decision | None:
    peers = [d for d in history if d.origin == row.origin]
    after_all = max([now, *(d.decided_at for d in peers)])
    reviewer = row.reviewer or reading.path_digest
    decision = Decision(
        row.verdict, row.origin, after_all, row.export, row.stated_at, reviewer, reading.file
    )
    if reading.is_forced and not row.is_prefilled and (peers or not row.stated_at):
        last = deciding(peers)
        return None if last and last.verdict == row.verdict else decision
    if row.stated_at:
        # A backup gives whole seconds. Another verdict at the same time was typed over that one.
        same = [d for d in peers if row.stated_at in (d.stated_at, _to_seconds(d.decided_at))]
        time = max([min(row.stated_at, now), *(d.decided_at for d in same)])
        return None if _has(same, row.verdict) else decision._replace(decided_at=time)
    if row.origin != MODERATOR:
        return None if peers else decision

    # A row that has lost its export's id may come from any export.
    cells = [d for d in history if d.origin in (MODERATOR, COPY) and row.export in ("", d.export)]
    before = next((d for d in reversed(cells) if d.reviewer == reviewer), None)
    if before.verdict == row.verdict if before else _is_prefilled(row, history):
        return None
    if reading.saved_at:
        # A correction is later than what it corrects, even if the clock has been set back.
        time = max(min(reading.saved_at, now), before.decided_at if before else datetime.min)
        decision = decision._replace(decided_at=time)
    # Only the file that held the correction can take it back, and only in a newer version.
    is_newer = (
        before and (reading.saved_at or now) >= before.decided_at and not reading.is_old_version
    )
    if is_newer or not _has(cells, row.verdict):
        return decision
    last = deciding(peers)
    is_harmless = last and last.verdict == row.verdict and not before
    return None if is_harmless else decision._replace(origin=COPY)


def _is_prefilled(row: SheetRow, history: Sequence[Decision]) -> bool:
    """Sheets from before release 0.3.0 show a closure as a yes, and do not mark it as ours."""
    last = deciding(history)
    is_closure = last is not None and last.origin != MODERATOR and last.verdict == row.verdict
    return row.is_prefilled or (is_closure and not row.export and any(row.titles.values()))


def _has(decisions: Iterable[Decision], verdict: Verdict) -> bool:
    return any(decision.verdict == verdict for decision in decisions)


def _to_seconds(time: datetime) -> datetime:
    return time.replace(microsecond=0)


def disagreements(before: VerdictLog, after: VerdictLog) -> Iterator[Disagreement]:
    """Yield each verdict that lost to another file's. Correcting one's own is no disagreement."""
    for link, rows in after.history.items():
        added, winner = rows[len(before.history.get(link, ())) :], after.get(link)
        if not added or not winner or winner.origin != MODERATOR:
            continue
        held = before.get(link)
        rivals = [*([held] if held and held.verdict != Verdict.UNDO else []), *added]
        # A sheet that goes back to an earlier verdict may have had an old copy saved over it.
        own = [d for d in rows if d.reviewer == winner.reviewer and d is not winner]
        goes_back = not winner.stated_at and _has(own, winner.verdict)
        for rival in rivals:
            is_correction = (rival.origin, rival.reviewer) == (MODERATOR, winner.reviewer)
            is_reported = rival.origin in (MODERATOR, COPY) and (goes_back or not is_correction)
            if rival.verdict != winner.verdict and is_reported:
                yield Disagreement(link, winner, rival)
