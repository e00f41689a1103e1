"""Read the whole source once, find what differs from the store, and refuse a wrong source.

Nothing is written to either.
"""

import pickle
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from dedup.config import Config, SourceConfig
from dedup.errors import DedupError, InputError
from dedup.io.batches import batched, progress
from dedup.io.keys import is_among, packed, unpacked
from dedup.job.policy import PolicyFilter
from dedup.records import Link, Question
from dedup.sources import Source
from dedup.sources.dated import are_one_series
from dedup.sources.row_filter import RowHashFilter
from dedup.store import Store, questions
from dedup.store.cache import ROW_HASHES, Arrays, Cache
from dedup.store.metadata import Metadata
from dedup.store.questions import Digests
from dedup.text.digests import digest

MAX_BYTES_IN_MEMORY = 32 * 2**20

READING = 4  # raise this when a release makes other questions or texts of the same raw rows
# It ends each row's digest, so that a row stored under another is cleaned again.
READING_TAG = f"r{READING:03}"
COMMON_DIGITS = 20  # of a row's digest are the same in every release

ALWAYS_ALLOWED = 5  # this many removals or new titles are accepted, however small the forum
RETITLED_SHARE = 0.5
ANOTHER_FORUM = "If it is the same forum, add --same-forum; if not, name another --store."


class SpillFile:
    """Holds rows between reading and cleaning, so that the source is soon released.

    They are pickled in batches, to a temporary file that has no name.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        self.sizes: list[int] = []  # of each batch, in bytes
        self.rows = 0

    def add(self, rows: Sequence[object]) -> None:
        if not rows:
            return
        try:
            self.sizes.append(self._file.write(pickle.dumps(rows)))
            self._file.flush()
        except OSError as error:
            raise DedupError(
                f"Cannot write a temporary file: {error.strerror}. "
                "Free some space, or set TMPDIR to a folder with room."
            ) from None
        self.rows += len(rows)

    def batches(self) -> Iterator[bytes]:
        self._file.seek(0)
        return map(self._file.read, self.sizes)

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, closing fails too and would hide the message
            self._file.close()


def hash_author(name: str, key: bytes) -> str:
    """A keyed hash of an author's name or id. An unknown author stays empty."""
    return name and blake2b(name.encode(errors="replace"), key=key, digest_size=16).hexdigest()


@dataclass
class Changes:
    """How the source differs from the store."""

    spill: SpillFile  # batches of the questions to take in, each with its digests
    stored: int
    removed: set[str] = field(default_factory=set)
    recorded_duplicates: set[Link] | None = None
    row_hashes: Arrays | None = None  # to be cached after ingesting; None if the cache is current
    excluded_categories: list[str] = field(default_factory=list)  # that the source has ever had
    left_out: set[str] = field(default_factory=set)  # the questions that the policy keeps out
    new: int = 0
    changed: int = 0
    retitled: int = 0
    warnings: list[str] = field(default_factory=list)  # the source's and the policy's

    @property
    def visible(self) -> int:
        return self.stored + self.new - len(self.removed)


@contextmanager
def scan(
    source: Source, store: Store, cache: Cache, config: Config, author_key: str, *, everything: bool
) -> Iterator[Changes]:
    stored = 0
    if store.exists():
        with store.reading() as db:
            stored = questions.count(db)
    with closing(SpillFile()) as spill:
        changes = Changes(spill, stored, warnings=store.warnings())
        _Scanner(store, changes, author_key, everything).read(source, cache, config)
        changes.recorded_duplicates = source.duplicates()
        changes.warnings += dict.fromkeys(source.warnings)  # a source may be read twice
        yield changes


class HashedRows(NamedTuple):
    """The hashes of a source's raw rows, each with the id that its row holds.

    An id has several hashes if the source repeats its row with differences that are not read.
    """

    hashes: np.ndarray
    ids: np.ndarray

    @classmethod
    def restore(cls, cached: Arrays | None) -> Self:
        if not cached:
            return cls(np.empty(0, np.uint64), packed([]))
        return cls(cached["marks"], cached["ids"])

    def take(self, is_taken: np.ndarray) -> "HashedRows":
        return HashedRows(self.hashes[is_taken], self.ids[is_taken])

    def ids_among(self, ids: np.ndarray) -> list[str]:
        return unpacked(self.ids[is_among(self.ids, ids)])

    def to_cache(self, more: "HashedRows") -> Arrays:
        """These rows and some more, sorted by hash as RowHashFilter needs them."""
        hashes, ids = map(np.concatenate, zip(self, more, strict=True))
        order = hashes.argsort(kind="stable")
        return {"marks": hashes[order], "ids": ids[order]}


class _Scanner:
    def __init__(self, store: Store, changes: Changes, author_key: str, everything: bool) -> None:
        self._author_key = bytes.fromhex(author_key)
        self._store, self._changes, self._everything = store, changes, everything
        self._parsed: dict[str, int] = {}  # a short form of each parsed question's digest, by id
        self._hashes = array("Q")  # of those questions' raw rows, in the same order
        self._edited: list[str] = []

    def read(self, source: Source, cache: Cache, config: Config) -> None:
        """Fill in the changes. A row whose hash the last run cached is skipped without parsing."""
        cached = HashedRows.restore(None if self._everything else cache.load(ROW_HASHES))
        is_skipped = self._parse_other_rows(source, cached, config)
        skipped, missed = cached.take(is_skipped), cached.take(~is_skipped)

        # A question cannot be both unchanged and edited, unless two rows share its id.
        if repeated := skipped.ids_among(packed(self._edited)):
            raise _two_questions(repeated[0])
        if len(cached.ids):
            not_skipped = set(unpacked(missed.ids)).difference(skipped.ids_among(missed.ids))
            self._changes.removed = not_skipped - self._parsed.keys()
        elif self._changes.stored:
            with self._store.reading() as db:
                self._changes.removed = {
                    key for key in questions.ids(db) if key not in self._parsed
                }
        if self._parsed or len(missed.ids):
            parsed = HashedRows(np.frombuffer(self._hashes, np.uint64), packed(self._parsed))
            self._changes.row_hashes = skipped.to_cache(parsed)

    def _parse_other_rows(self, source: Source, cached: HashedRows, config: Config) -> np.ndarray:
        """Compare the uncached rows with the store, and tell which cached rows came by."""
        settings = config.source.model_dump_json(exclude={"url", "replies"})
        settings += config.policy.model_dump_json()
        row_filter = RowHashFilter(cached.hashes, f"{READING} {settings}")
        policy = PolicyFilter(config.policy, self._store.load_metadata().excluded_categories or [])
        with closing(source.questions(row_filter)) as found:
            admitted = progress("Reading", filter(policy.admits, found))
            noted = (self._note(question, row_filter.last_hash) for question in admitted)
            for batch in batched(filter(None, noted), config.match.batch_size):
                self._compare(batch)
        policy.recognise_names(source.category_names)
        self._changes.warnings += policy.check(
            saw_all=not row_filter.seen.any(), has_categories=bool(config.source.preset)
        )
        self._changes.excluded_categories = policy.excluded_categories
        self._changes.left_out = policy.left_out
        return row_filter.seen

    def _note(self, question: Question, row_hash: int) -> tuple[Question, Digests] | None:
        """Return the question with its digests, or None if the same row has come before."""
        if question.author:  # hashed here, so that no name reaches a file or an unkeyed digest
            question = question._replace(author=hash_author(question.author, self._author_key))
        digests = Digests(_row_digest(question), digest(" ".join(question.title.split())))
        if question.id in self._parsed:
            if self._parsed[question.id] != hash(digests.row):
                raise _two_questions(question.id)
            return None
        self._parsed[question.id] = hash(digests.row)
        self._hashes.append(row_hash)
        return question, digests

    def _compare(self, batch: list[tuple[Question, Digests]]) -> None:
        """Count the questions that are new or edited, and set them aside for cleaning."""
        changes, known = self._changes, {}
        if changes.stored:
            with self._store.reading() as db:
                known = questions.digests(db, (question.id for question, _ in batch))
        differs = [known.get(question.id) != digests for question, digests in batch]
        for question, digests in compress(batch, differs):
            if before := known.get(question.id):
                changes.changed += _has_changed(before.row, digests.row)
                changes.retitled += before.title != digests.title
                self._edited.append(question.id)
            else:
                changes.new += 1
        wanted = batch if self._everything else compress(batch, differs)
        changes.spill.add([(*question, *digests) for question, digests in wanted])


def _row_digest(question: Question) -> str:
    *common, author, closed = question
    return digest(*common)[:COMMON_DIGITS] + _review_digest(author, closed)


@lru_cache(maxsize=4096)
def _review_digest(author: str, closed: bool) -> str:
    return digest(author, closed)[:8] + READING_TAG


def _has_changed(stored: str, read: str) -> bool:
    """Whether the row itself has changed, and not only the way that this release reads it."""
    compared = None if stored.endswith(READING_TAG) else COMMON_DIGITS
    return stored[:compared] != read[:compared]


def _two_questions(question_id: str) -> InputError:
    return InputError(f"Two different questions have the id {question_id}. Ids must be unique.")


def identify(source: Source, store: Store) -> str:
    """Name the forum. A store inside the forum's database stays its own when both are moved."""
    return source.identity.replace(f"{store.database.place} (", "this database (")


def check_identity(forum: str, previous: Metadata, config: SourceConfig) -> None:
    if previous.forum and not are_one_series(forum, previous.forum, config.url or ""):
        raise InputError(
            f"This store holds the forum {previous.forum}, and the source is {forum}. "
            + ANOTHER_FORUM
        )


def check_changes(changes: Changes, max_removed_share: float) -> None:
    removed, kept = len(changes.removed), changes.stored - len(changes.removed)
    far_fewer = removed > max_removed_share * changes.stored
    if far_fewer and (removed > ALWAYS_ALLOWED or not kept):
        raise InputError(
            f"The source lacks {removed:,} of the store's {changes.stored:,} questions, so "
            "nothing was changed. Check why the source, or the policy, gives far fewer. "
            "If they really are gone, add --same-forum."
        )
    mostly_retitled = changes.retitled > max(ALWAYS_ALLOWED, RETITLED_SHARE * kept)
    if mostly_retitled or changes.retitled == kept > 2:
        raise InputError(
            f"{changes.retitled:,} of {kept:,} known ids have another title now, as if the source "
            f"were another forum, so nothing was changed. {ANOTHER_FORUM}"
        )
