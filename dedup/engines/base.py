"""What the stages ask of an engine."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Batch = TypeVar("Batch")
Result = TypeVar("Result")


class Engine(ABC):
    """Both methods yield each batch with its result, in order. Only `work` leaves the caller."""

    @abstractmethod
    def map_python(
        self, work: Callable[[Batch], Result], batches: Iterable[Batch], size: int
    ) -> Iterator[tuple[Batch, Result]]:
        """For work in plain Python, on `size` bytes in all."""

    @abstractmethod
    def map_tensors(
        self, work: Callable[[Batch], Result], batches: Iterable[Batch]
    ) -> Iterator[tuple[Batch, Result]]:
        """For work that is mostly torch's or FAISS's."""


def in_order(
    start: Callable[[Batch], Callable[[], Result]], batches: Iterable[Batch], ahead: int
) -> Iterator[tuple[Batch, Result]]:
    """Keep so many batches going while the caller has one. `start` gives a way to wait for it."""
    running: deque[tuple[Batch, Callable[[], Result]]] = deque()
    for batch in batches:
        running.append((batch, start(batch)))
        if len(running) > ahead:
            oldest, wait = running.popleft()
            yield oldest, wait()
    while running:
        oldest, wait = running.popleft()
        yield oldest, wait()
