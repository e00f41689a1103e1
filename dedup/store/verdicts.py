"""The verdict log. A decision is a row that never changes, and outlives the questions it is about.

The verdict in force on a pair follows from that pair's rows alone: see `deciding`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from dedup.records import Link, Verdict, Verdicts, now
from dedup.store import bulk, questions
from dedup.store.schema import verdicts

# Who decided: a moderator who was shown the pair, the forum's own tables, or a file of closures.
MODERATOR, SOURCE, CLOSURE = "moderator", "source", "closure"
COPY = "copy"  # nobody did: a file repeated a verdict that had been given before
AUTHORITY = {COPY: 0, SOURCE: 1, CLOSURE: 2, MODERATOR: 3}


class Decision(NamedTuple):
    verdict: Verdict
    origin: str
    decided_at: datetime
    export: str = ""  # the id of the export whose cell held it
    stated_at: datetime | None = None  # the time that a review page or a backup gave for it
    reviewer: str = ""  # a digest of the sheet's path, or of the browser that saved the file
    file: str = ""  # its name, for messages


def deciding(decisions: Sequence[Decision]) -> Decision | None:
    """Return the decision in force: a moderator's over a closure, and the latest among equals."""
    candidates = (d for d in reversed(decisions) if d.origin != COPY)
    last = max(candidates, key=lambda d: (AUTHORITY[d.origin], d.decided_at), default=None)
    is_reopened = last and (last.origin, last.verdict) == (SOURCE, Verdict.UNDO)
    return None if is_reopened else last


class VerdictLog(dict[Link, Decision]):
    """The decision in force on each pair. `history` has all of a pair's rows, in their order."""

    def __init__(self, history: Mapping[Link, Sequence[Decision]] | None = None) -> None:
        self.history = history or {}
        super().__init__(
            (link, last) for link, rows in self.history.items() if (last := deciding(rows))
        )

    def in_force(self, origin: str | None = None) -> Verdicts:
        """Return whether each judged pair is a duplicate. A related pair is not."""
        return {
            link: decision.verdict == Verdict.YES
            for link, decision in self.items()
            if decision.verdict != Verdict.UNDO and origin in (None, decision.origin)
        }

    def reviewed(self) -> Verdicts:
        """Return the moderators' yeses and noes, from which the duplicate score may learn."""
        related = self.related()
        return {link: yes for link, yes in self.in_force(MODERATOR).items() if link not in related}

    def related(self) -> set[Link]:
        return {link for link, decision in self.items() if decision.verdict == Verdict.RELATED}

    def closed(self) -> set[Link]:
        """Return the pairs that the forum has closed as duplicates, whatever moderators say."""
        closures = ((link, _of(rows, SOURCE, CLOSURE)) for link, rows in self.history.items())
        return {link for link, rows in closures if deciding(rows)}


def _of(decisions: Iterable[Decision], *origins: str) -> list[Decision]:
    return [decision for decision in decisions if decision.origin in origins]


def load(db: sa.Connection) -> VerdictLog:
    query = sa.select(*verdicts.c[*Link._fields, *Decision._fields]).order_by(verdicts.c.number)
    history = defaultdict(list)
    for first, second, verdict, *rest in bulk.stream(db, query):
        history[Link(first, second)].append(Decision(Verdict(verdict), *rest))
    return VerdictLog(dict(history))


def append(db: sa.Connection, log: VerdictLog, added: Mapping[Link, list[Decision]]) -> VerdictLog:
    """Add rows to the log, and return it with them. The caller holds the store's lock."""
    rows = (
        (*link, number, decision.verdict.value, *decision[1:])
        for link, decisions in added.items()
        for number, decision in enumerate(decisions, len(log.history.get(link, ())))
    )
    bulk.insert(db, verdicts, rows)
    grown = {link: [*log.history.get(link, ()), *added[link]] for link in added}
    return VerdictLog({**log.history, **grown}) if added else log


def follow_source(
    db: sa.Connection, log: VerdictLog, recorded: Set[Link]
) -> tuple[VerdictLog, set[Link]]:
    """Log what the forum has closed or reopened. Returns the new log, and those pairs."""
    last = {link: deciding(_of(rows, SOURCE)) for link, rows in log.history.items()}
    differing = {link for link in last if last[link]} ^ {*recorded}
    # A hidden post takes its closures out of the source, which is not the same as reopening it.
    visible = questions.known(db, {end for link in differing for end in link})
    changed = {link for link in differing if len(visible.intersection(link)) == len(link)}
    added, today = {}, now()
    for link in sorted(changed):
        earlier = (d.decided_at for d in _of(log.history.get(link, ()), SOURCE))
        verdict = Verdict.YES if link in recorded else Verdict.UNDO
        added[link] = [Decision(verdict, SOURCE, max([today, *earlier]))]
    return append(db, log, added), changed


def binding(db: sa.Connection, log: VerdictLog) -> Verdicts:
    """Return what the verdicts say of the questions that are in the store.

    Forums delete confirmed duplicates. The verdicts on one then pass to a question that it was
    confirmed to equal, so that the others stay as they were settled.
    """
    every = log.in_force()
    here = questions.known(db, {end for link in every for end in link})
    direct = {link: yes for link, yes in every.items() if here.issuperset(link)}
    absent_equals = defaultdict(list)
    for link in sorted(every.keys() - direct.keys()):
        for one, other in (link, link[::-1]):
            if every[link] and other not in here:
                absent_equals[one].append(other)

    stand_in = {question: question for question in here}
    for question in sorted(here & absent_equals.keys()):
        reached = [question]
        while reached:
            further = [key for key in absent_equals[reached.pop()] if key not in stand_in]
            stand_in |= dict.fromkeys(further, question)
            reached += further

    implied: Verdicts = {}
    for link in every.keys() - direct.keys():
        if len(ends := {stand_in[end] for end in link if end in stand_in}) == len(link):
            passed_on = Link.between(*ends)
            implied[passed_on] = every[link] and implied.get(passed_on, True)
    return dict(sorted(implied.items())) | direct
