"""Work on two batches at once, so that one's Python fills the gaps in the other's arithmetic."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from dedup.search.engine import limit_threads

Batch = TypeVar("Batch")
Result = TypeVar("Result")

WORKERS = 2


def overlapped(
    work: Callable[[Batch], Result], batches: Iterable[Batch]
) -> Iterator[tuple[Batch, Result]]:
    """Each batch with its result, in order. Only `work` leaves the caller's thread."""
    cores = torch.get_num_threads()
    limit_threads(cores)  # loads FAISS here, where a failure keeps its message

    def share_cores() -> None:
        share = max(1, cores // WORKERS)
        torch.set_num_threads(share)
        limit_threads(share)

    running: deque[tuple[Batch, Future[Result]]] = deque()
    pool = ThreadPoolExecutor(min(WORKERS, cores), initializer=share_cores)
    try:
        for batch in batches:
            running.append((batch, pool.submit(work, batch)))
            if len(running) > WORKERS:
                oldest, future = running.popleft()
                yield oldest, future.result()
        yield from ((batch, future.result()) for batch, future in running)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
