"""Find which of the source's replies differ from the store's, and then save those.

As with questions, the whole source is read before anything is written, so a faulty one changes
nothing.
"""

import logging
import pickle
from array import array
from collections.abc import Iterator, Set
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import chain

import numpy as np
from xxhash import xxh3_64_intdigest

from dedup.config import Config
from dedup.errors import InputError
from dedup.executors import Executor
from dedup.io.batches import batched, progress
from dedup.job.scan import SpillFile, hash_author
from dedup.records import Reply
from dedup.sources import RepliesWithheldError, Source
from dedup.sources.links import TopicLinks
from dedup.sources.row_filter import RowHashFilter
from dedup.store import Store, questions, replies
from dedup.store.replies import EXCERPT, StoredReply
from dedup.text.replies import read_reply
from dedup.text.tfidf import terms

log = logging.getLogger(__name__)

READING = 1  # raise this when a release keeps something else of the same raw replies
BATCH_SIZE = 2000
MAX_TERMS = 96  # of a reply's distinct words, so many are kept
ALWAYS_ALLOWED = 20  # this many replies may leave at once, however few there are
IDS_NAMED = 5  # in one warning


@dataclass
class ReplyChanges:
    """How the source's replies differ from the store's."""

    spill: SpillFile  # batches of the replies to take in, each with the hash of its raw row
    stored: int = 0
    removed: dict[str, str] = field(default_factory=dict)  # each one's id, and its question's
    is_offered: bool = False  # whether the source has replies to read
    warnings: list[str] = field(default_factory=list)

    def check(self, removed_questions: Set[str], max_removed_share: float) -> None:
        """Refuse a source that lacks most of the replies, as a file that was cut short does."""
        lacking = sum(topic not in removed_questions for topic in self.removed.values())
        if self.is_offered and lacking > max(ALWAYS_ALLOWED, max_removed_share * self.stored):
            raise InputError(
                f"The source lacks {lacking:,} of the store's {self.stored:,} replies, so nothing "
                "was changed. Check why it gives far fewer. If they really are gone, add "
                "--same-forum."
            )


@contextmanager
def scan_replies(
    source: Source,
    store: Store,
    config: Config,
    author_key: str,
    left_out: Set[str],
    *,
    everything: bool,
) -> Iterator[ReplyChanges]:
    """Read the source's replies, but for those to the questions that the policy `left_out`.

    With `everything`, the unchanged ones are taken in again too.
    """
    stored = np.empty(0, np.uint64)
    if store.exists():
        with store.reading() as db:
            stored = np.sort(np.fromiter(replies.row_hashes(db), np.int64).view(np.uint64))
    # With the key among the settings, a stored hash tells nothing of who wrote the reply.
    settings = f"{READING} {author_key} {config.source.model_dump_json(exclude={'url', 'replies'})}"
    row_filter = RowHashFilter(stored[:0] if everything else stored, settings)
    with closing(SpillFile()) as spill:
        changes, warned = ReplyChanges(spill, len(stored)), len(source.warnings)
        try:
            found = source.replies(row_filter)
        except RepliesWithheldError as error:
            if error.are_absent and not changes.stored:  # not worth a mail from cron every night
                log.info(error)
            else:
                changes.warnings.append(str(error))
        else:
            replaced: dict[str, int] = {}
            if found is not None:
                changes.is_offered = True
                with closing(found):
                    wanted = (reply for reply in found if reply.question_id not in left_out)
                    replaced = _spill(wanted, row_filter, store, changes, author_key)
            is_seen = np.zeros(len(stored), bool) if everything else row_filter.seen
            _find_removed(store, changes, stored.view(np.int64), is_seen, replaced)
        changes.warnings += dict.fromkeys(source.warnings[warned:])
        yield changes


def _spill(
    found: Iterator[Reply],
    row_filter: RowHashFilter,
    store: Store,
    changes: ReplyChanges,
    author_key: str,
) -> dict[str, int]:
    """Set these replies aside. Returns the stored hashes of those that the store has already."""
    key, replaced = bytes.fromhex(author_key), dict[str, int]()
    fingerprints = array("Q")  # two numbers for each reply: of its id, and of its content

    def note(reply: Reply) -> tuple[Reply, int]:
        reply = reply._replace(author=hash_author(reply.author, key))
        content = _hash("\0".join(map(str, reply)))
        fingerprints.extend((_hash(reply.id), content))
        return reply, _signed(row_filter.last_hash or content)

    for batch in batched(map(note, progress("Reading replies", found)), BATCH_SIZE):
        changes.spill.add(batch)
        if changes.stored:
            with store.reading() as db:
                replaced |= replies.row_hashes_of(db, (reply.id for reply, _ in batch))
    ids, contents = np.frombuffer(fingerprints, np.uint64).reshape(-1, 2).T
    order = ids.argsort()
    if len(clashes := order[1:][(np.diff(ids[order]) == 0) & (np.diff(contents[order]) != 0)]):
        spilled = chain.from_iterable(map(pickle.loads, changes.spill.batches()))
        raise _two_replies(next(r.id for r, _ in spilled if _hash(r.id) == ids[clashes[0]]))
    return replaced


def _find_removed(
    store: Store,
    changes: ReplyChanges,
    stored: np.ndarray,
    is_seen: np.ndarray,
    replaced: dict[str, int],
) -> None:
    old = np.fromiter(replaced.values(), np.int64)
    if (is_still_there := np.isin(old, stored[is_seen])).any():
        raise _two_replies(list(replaced)[is_still_there.argmax()])
    if len(gone := np.setdiff1d(stored[~is_seen], old)):
        with store.reading() as db:
            changes.removed = replies.with_row_hashes(db, gone.tolist())


def _hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="replace"))


def _signed(number: int) -> int:
    """The same 64 bits as a signed number, which is what every database can hold."""
    return number - (number >> 63 << 64)


def _two_replies(reply_id: str) -> InputError:
    return InputError(f"Two different replies have the id {reply_id}. Ids must be unique.")


def ingest_replies(
    store: Store, executor: Executor, source: Source, changes: ReplyChanges
) -> list[str]:
    """Save the changes, once the questions are saved, and return the warnings."""
    with store.writing() as db:
        for ids in batched([*changes.removed, *replies.of_removed_questions(db)], BATCH_SIZE):
            replies.replace(db, ids)

    @cache
    def topic_links() -> TopicLinks:
        with store.reading() as db:
            return source.topic_links(replies.question_urls(db))

    spill, strays, unknown = changes.spill, 0, dict[str, None]()
    with progress("Cleaning replies", total=spill.rows) as bar:
        for _, cleaned in executor.map_python(_clean_batch, spill.batches(), sum(spill.sizes)):
            targets = sorted({target for row in cleaned for target in row.links})
            topic_of = topic_links().questions(targets) if targets else {}
            with store.writing() as db:
                known = questions.known(db, {row.question_id for row in cleaned})
                rows = {r.id: _resolved(r, topic_of) for r in cleaned if r.question_id in known}
                replies.replace(db, [row.id for row in cleaned], list(rows.values()))
            for row in cleaned:
                if row.question_id not in known:
                    strays, unknown[row.question_id] = strays + 1, None
            bar.update(len(cleaned))
    is_suspect = strays and source.replies_may_stray
    return changes.warnings + ([_stray_warning(strays, list(unknown))] if is_suspect else [])


def _clean_batch(spilled: bytes) -> list[StoredReply]:
    """The rows to store, but with each link as it was written."""
    rows = []
    for reply, row_hash in pickle.loads(spilled):
        text, links = read_reply(reply.body, reply.markup)
        excerpt = text[:EXCERPT].replace("\n", " ") + "…" * (len(text) > EXCERPT)
        words = np.array(list(dict.fromkeys(terms(text)))[:MAX_TERMS], "<u4").tobytes()
        facts = reply.created_at, reply.author, reply.accepted
        rows.append(
            StoredReply(
                reply.id, reply.question_id, row_hash, *facts, excerpt, words, frozenset(links)
            )
        )
    return rows


def _resolved(row: StoredReply, topic_of: dict[str, str]) -> StoredReply:
    """The row with the ids of the other topics that it links to, in place of its links."""
    topics = frozenset(topic_of[link] for link in row.links if link in topic_of)
    return row._replace(links=topics - {row.question_id})


def _stray_warning(count: int, topics: list[str]) -> str:
    named = ", ".join(topics[:IDS_NAMED]) + ", …" * (len(topics) > IDS_NAMED)
    left_out = "1 reply was" if count == 1 else f"{count:,} replies were"
    return f"{left_out} left out, as the source has no question with that question_id: {named}."
