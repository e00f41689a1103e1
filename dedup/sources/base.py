"""What the job asks of a source."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from dedup.records import Link, Question


class Source(ABC):
    identity: str  # tells this forum from others; stored, so it never holds a password

    @abstractmethod
    def questions(self) -> Iterator[Question]:
        """Every question that a signed-out visitor can see."""

    def duplicates(self) -> set[Link] | None:
        """The duplicates that the forum has recorded, or None if it keeps no such record."""
        return None
