"""The plain values that pass between the stages."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Literal, NamedTuple

Markup = Literal["auto", "plain", "html", "markdown", "bbcode", "s9e"]
Kind = Literal["repost", "repeat"]  # a duplicate by the same author, or by someone else

ID_LENGTH = 191  # the longest key that every MySQL row format can index
IDENTICAL = 1.0  # the score of two equal texts, which no model gives


class Question(NamedTuple):
    """A post as its source holds it."""

    id: str
    title: str
    body: str = ""
    markup: Markup = "auto"
    created_at: datetime | None = None
    categories: tuple[str, ...] = ()  # its own first, then parents and further tags
    url: str = ""
    votes: int = 0
    answered: bool = False
    author: str = ""  # an id or a name; empty for a guest, a deleted user or the system
    closed: bool = False


class Reply(NamedTuple):
    """An answer to a question, or any later post in its topic, as its source holds it."""

    id: str
    question_id: str
    body: str
    markup: Markup = "auto"
    created_at: datetime | None = None
    author: str = ""  # spelt as a question's author is
    accepted: bool = False


class Text(NamedTuple):
    """A post without its markup."""

    title: str
    body: str = ""


class Entry(NamedTuple):
    """What matching needs to know of a question, besides its encoding."""

    id: str
    created_at: datetime | None
    text_digest: str
    category: str
    author: str = ""  # a keyed hash in hexadecimal, or empty


class Pair(NamedTuple):
    """A question, and an older one that it may repeat."""

    question_id: str
    original_id: str
    score: float


class Link(NamedTuple):
    """Two questions in no order. Build it with `between`, so that equal links compare equal."""

    first_id: str
    second_id: str

    @classmethod
    def between(cls, one: str, other: str) -> "Link":
        return cls(one, other) if one < other else cls(other, one)


class Verdict(StrEnum):
    YES = "yes"
    NO = "no"
    RELATED = "related"  # the older topic helps, but is no duplicate
    UNDO = "undo"  # withdraws an earlier verdict


Verdicts = dict[Link, bool]  # True for a confirmed pair, False for a rejected one


@dataclass(frozen=True)
class Snapshot:
    """A forum at one moment, oldest question first."""

    entries: list[Entry]
    texts: list[Text]
    verdicts: Verdicts
    closures: set[Link]  # the verdicts that did not come from a review of our pairs


@dataclass(frozen=True)
class Cluster:
    id: int
    canonical_id: str
    members: dict[str, float]  # each one's highest score with another member


@dataclass(frozen=True)
class Learning:
    """What [learn] auto did in a run."""

    outcome: Literal["waiting", "kept", "discarded"]
    verdicts: int  # that it can learn from
    held_out: int  # those that the weights in use were not fitted to
    before: float | None = None  # the average precision on those
    after: float | None = None
    gain_interval: tuple[float, float] | None = None
    weights: dict[str, float] | None = None  # if they were kept


@dataclass
class RerankProgress:
    """How far the reranker's transformer came in a run."""

    read: int = 0  # texts
    seconds: float = 0.0  # that it read for
    left: int = 0  # the questions that still have the small model's scores
    runs_left: int | None = 0  # at this run's pace; None if it read nothing


@dataclass(frozen=True)
class Advice:
    """What the moderators' verdicts show."""

    reviewed: int  # pairs
    confirmed: int
    threshold: float | None = None  # a better one, if they show any
    more: int = 0  # the pairs that it would add to the queue; negative if it is higher


@dataclass
class Summary:
    """What a run did. `dedup run --json` prints these fields."""

    questions: int = 0
    new: int = 0
    changed: int = 0
    removed: int = 0
    replies: int = 0  # in the store
    encoded: int = 0
    pairs_scored: int = 0
    suggested: int = 0  # the questions whose suggestions were made from replies and pointers
    flagged: int = 0
    clusters: int = 0
    model: str = ""
    threshold: float = 0.0
    precision: float | None = None  # the one asked for, if it chose the threshold
    device: str = ""
    arithmetic: str = "fp32"
    seconds: float = 0.0
    stages: dict[str, float] = field(default_factory=dict)  # the seconds of each
    warnings: list[str] = field(default_factory=list)
    imported: int = 0  # the new or changed verdicts in the review folder
    sheet: str | None = None  # the file that this run wrote there
    sheet_pairs: int = 0
    advice: Advice | None = None
    learning: Learning | None = None
    reranker: str | None = None
    reranking: RerankProgress | None = None  # None if it had no work


def age_order(question_id: str, created_at: datetime | None) -> tuple[datetime, int, str]:
    """Sorts older questions first: by date, then by id, with 9 before 10."""
    return created_at or datetime.min, len(question_id), question_id


def in_utc(moment: datetime) -> datetime:
    """In UTC and without a zone, as every date in the store is."""
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def now() -> datetime:
    return in_utc(datetime.now(UTC)).replace(microsecond=0)
