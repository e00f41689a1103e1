"""A forum and its verdicts, read out to learn from."""

import sqlalchemy as sa

from dedup.records import Entry, Snapshot
from dedup.store import questions, verdicts


def has_duplicates(db: sa.Connection) -> bool:
    return any(verdicts.load_binding(db).values())


def take(db: sa.Connection, most: int | None = None) -> Snapshot:
    entries, decided = questions.oldest_first(db), verdicts.load_binding(db)
    if most and len(entries) > most:
        entries = _sample(entries, list(decided), most)
    texts = questions.texts(db, [entry.id for entry in entries])
    return Snapshot(entries, texts, decided, set(decided) - set(verdicts.load_reviewed(db)))


def _sample(entries: list[Entry], links: list[tuple[str, str]], most: int) -> list[Entry]:
    """The ends of the newest verdicts, for up to half of it, and the rest evenly from all."""
    row_of = {entry.id: row for row, entry in enumerate(entries)}
    judged = [sorted(map(row_of.__getitem__, link)) for link in links if row_of.keys() >= set(link)]
    rows = {row for ends in sorted(judged, key=max)[-(most // 4) :] for row in ends}
    rest = most - len(rows)
    rows.update(number * len(entries) // rest for number in range(rest))
    return [entries[row] for row in sorted(rows)]
