"""What the job asks of a source."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from dedup.records import Link, Question
from dedup.sources.sieve import Sieve


def located(path: Path) -> Path:
    """The same from any folder. A link such as latest.csv keeps its name, wherever it points."""
    return path.parent.resolve() / path.name if path.is_symlink() else path.resolve()


class Source(ABC):
    identity: str  # tells this forum from others; stored, so it never holds a password

    @abstractmethod
    def questions(self, sieve: Sieve | None = None) -> Iterator[Question]:
        """Every question that a signed-out visitor can see, but those that the sieve knows."""

    def duplicates(self) -> set[Link] | None:
        """The duplicates that the forum has recorded, or None if it keeps no such record."""
        return None
