"""What the job asks of a source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from functools import cached_property
from pathlib import Path

from dedup.errors import DedupError
from dedup.records import Link, Question, Reply
from dedup.sources.links import TopicLinks
from dedup.sources.row_filter import RowHashFilter

Questions = Generator[Question, None, None]  # closing it lets go of the source
Replies = Generator[Reply, None, None]


class RepliesWithheldError(DedupError):
    """The forum has replies, but they cannot be read. Its questions can, so the run goes on."""

    def __init__(self, message: str, *, are_absent: bool = False) -> None:
        super().__init__(message)
        self.are_absent = are_absent  # not denied but missing, as in a dump of only some tables


def located(path: Path) -> Path:
    """Make the path absolute. A link such as latest.csv keeps its name, wherever it points."""
    if path.is_fifo():  # the target of /dev/fd/63 differs from run to run
        return path.absolute()
    return path.parent.resolve() / path.name if path.is_symlink() else path.resolve()


class Source(ABC):
    identity: str  # tells this forum from others; stored, so it never holds a password
    # Reads what source.replies names, in place of the source's own replies.
    named_replies: Callable[[RowHashFilter | None], Replies | None] | None = None

    @cached_property
    def warnings(self) -> list[str]:
        """What the operator should be told. A source appends to this list while it is read."""
        return []

    @abstractmethod
    def questions(self, row_filter: RowHashFilter | None = None) -> Questions:
        """Yield each question that a signed-out visitor can see, unless the filter knows it."""

    def replies(self, row_filter: RowHashFilter | None = None) -> Replies | None:
        """The replies that a signed-out visitor can see, or None if the source has no replies."""
        return (self.named_replies or self._own_replies)(row_filter)

    def _own_replies(self, _row_filter: RowHashFilter | None, /) -> Replies | None:
        return None

    @property
    def replies_may_stray(self) -> bool:
        """Whether the replies come apart from the questions, and so may name unknown ones."""
        return self.named_replies is not None

    def topic_links(self, question_urls: Iterable[tuple[str, str]]) -> TopicLinks:
        """How links to this forum's topics look, given each question's id and address."""
        return TopicLinks(question_urls)

    def continues(self, identity: str) -> bool:
        """Tell whether this may be the forum that a store last knew by another identity."""
        return False

    def category_names(self) -> set[str] | None:
        """All the forum's categories, even empty and private ones, or None if it has no list."""
        return None

    def duplicates(self) -> set[Link] | None:
        """Return the duplicates that the forum has recorded, or None if it keeps no such record."""
        return None
