"""What an executor offers, and two ways of keeping results in order."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Batch = TypeVar("Batch")
Result = TypeVar("Result")


class Executor(ABC):
    """Both methods yield each batch with its result, in order. Only `work` runs elsewhere."""

    @abstractmethod
    def map_python(
        self, work: Callable[[Batch], Result], batches: Iterable[Batch], size: int
    ) -> Iterator[tuple[Batch, Result]]:
        """Run work that is plain Python. `size` is the number of bytes in all the batches."""

    @abstractmethod
    def map_tensors(
        self, work: Callable[[Batch], Result], batches: Iterable[Batch]
    ) -> Iterator[tuple[Batch, Result]]:
        """Run work that spends most of its time in torch or FAISS."""


def map_ordered(
    start: Callable[[Batch], Callable[[], Result]], batches: Iterable[Batch], ahead: int
) -> Iterator[tuple[Batch, Result]]:
    """Keep `ahead` batches running while the caller handles one.

    `start` submits a batch, and returns a function that waits for its result.
    """
    running: deque[tuple[Batch, Callable[[], Result]]] = deque()
    for batch in batches:
        running.append((batch, start(batch)))
        if len(running) > ahead:
            oldest, wait = running.popleft()
            yield oldest, wait()
    while running:
        oldest, wait = running.popleft()
        yield oldest, wait()


def map_serially(
    work: Callable[[Batch], Result], batches: Iterable[Batch]
) -> Iterator[tuple[Batch, Result]]:
    return ((batch, work(batch)) for batch in batches)
