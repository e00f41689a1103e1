"""Read the whole source once, and find what differs from the store. Writes nothing to either."""

import pickle
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import IO

from dedup.config import Policy
from dedup.errors import DedupError, InputError
from dedup.progress import progress
from dedup.records import Link, Question
from dedup.sources import Source
from dedup.store import Store, questions
from dedup.store.questions import Digests

SPOOL_IN_MEMORY = 32 * 2**20


def digest(*parts: object) -> str:
    joined = "\0".join(map(str, parts))
    return blake2b(joined.encode(errors="replace"), digest_size=16).hexdigest()


@dataclass
class Changes:
    """The rows to take in wait in a nameless temporary file, so the source is soon let go."""

    spool: IO[bytes]
    stored: int
    visible: dict[str, str] = field(default_factory=dict)  # each question's row digest
    removed: set[str] = field(default_factory=set)
    recorded_duplicates: set[Link] | None = None
    spooled: int = 0
    new: int = 0
    changed: int = 0
    retitled: int = 0

    def add(self, question: Question, digests: Digests) -> None:
        try:
            pickle.dump((question, digests), self.spool)
        except OSError as error:
            raise DedupError(
                f"Cannot write a temporary file: {error.strerror}. "
                "Free some space, or set TMPDIR to a folder with room."
            ) from None
        self.spooled += 1

    def rows(self) -> Iterator[tuple[Question, Digests]]:
        self.spool.seek(0)
        return (pickle.load(self.spool) for _ in range(self.spooled))


@contextmanager
def scan(source: Source, store: Store, policy: Policy, *, everything: bool) -> Iterator[Changes]:
    known = {}
    if store.exists():
        with store.reading() as db:
            known = questions.digests(db)
    spool = tempfile.SpooledTemporaryFile(SPOOL_IN_MEMORY)  # noqa: SIM115
    try:
        changes = Changes(spool, stored=len(known))
        for question in progress("Reading", filter(_admission(policy), source.questions())):
            digests = Digests(digest(*question), digest(" ".join(question.title.split())))
            if question.id in changes.visible:
                if changes.visible[question.id] == digests.row:
                    continue
                raise InputError(
                    f"Two different questions have the id {question.id}. Ids must be unique."
                )
            changes.visible[question.id] = digests.row
            before = known.pop(question.id, None)
            if before is None:
                changes.new += 1
            elif before != digests:
                changes.changed += 1
                changes.retitled += before.title != digests.title
            if everything or before != digests:
                changes.add(question, digests)
        changes.removed = set(known)
        changes.recorded_duplicates = source.duplicates()
        yield changes
    finally:
        with suppress(OSError):  # on a full disk, closing fails too and would hide the message
            spool.close()


def _admission(policy: Policy) -> Callable[[Question], bool]:
    wanted = {name.casefold() for name in policy.include_categories}
    unwanted = {name.casefold() for name in policy.exclude_categories}
    ignored = [re.compile(title.pattern, re.IGNORECASE) for title in policy.ignore_titles]

    def admits(question: Question) -> bool:
        categories = {name.casefold() for name in question.categories}
        if (wanted and not wanted & categories) or unwanted & categories:
            return False
        return not any(title.search(question.title) for title in ignored)

    return admits
