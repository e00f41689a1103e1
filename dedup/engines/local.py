"""This machine's cores: processes for Python, and threads for tensors."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from itertools import chain, islice

from dedup.engines.base import Batch, Engine, Result, in_order
from dedup.errors import DedupError

WORTH_PROCESSES = 6 * 2**20  # bytes, below which starting them costs more than they save
MOST_WORKERS = 4  # more would only wait for Python's lock, or for the writer
PATIENCE = 0.0002  # seconds that a thread waits for that lock, as it must after every torch call


class LocalEngine(Engine):
    def map_python(
        self, work: Callable[[Batch], Result], batches: Iterable[Batch], size: int
    ) -> Iterator[tuple[Batch, Result]]:
        if size < WORTH_PROCESSES:
            yield from in_turn(work, batches)
            return
        import loky  # whose processes, unlike multiprocessing's, do not run the user's script again

        workers = min(loky.cpu_count(), MOST_WORKERS)
        pool = loky.ProcessPoolExecutor(workers, initializer=_serve, initargs=(os.getpid(),))
        try:
            yield from in_order(lambda batch: pool.submit(work, batch).result, batches, workers + 1)
        except BrokenExecutor:
            raise DedupError(
                "A worker process died, perhaps for lack of memory. "
                "Run again: finished work is kept."
            ) from None
        finally:
            pool.shutdown(kill_workers=True)

    def map_tensors(
        self, work: Callable[[Batch], Result], batches: Iterable[Batch]
    ) -> Iterator[tuple[Batch, Result]]:
        """One batch's Python fills the gaps in another's arithmetic, or in its transfers."""
        import torch

        from dedup.models.cuda import own_stream

        remaining = iter(batches)
        first = list(islice(remaining, 2))
        if len(first) < 2:
            yield from in_turn(work, first)
            return
        cores = torch.get_num_threads()
        workers = min(cores, MOST_WORKERS)

        def share_cores(share: int = cores // workers) -> None:
            torch.set_num_threads(share)
            if faiss := sys.modules.get("faiss"):
                faiss.omp_set_num_threads(share)

        pool, work = ThreadPoolExecutor(workers, initializer=share_cores), own_stream(work)
        patience = sys.getswitchinterval()
        sys.setswitchinterval(PATIENCE)
        try:
            everything = chain(first, remaining)
            yield from in_order(lambda b: pool.submit(work, b).result, everything, workers + 1)
        finally:
            pool.shutdown(cancel_futures=True)
            share_cores(cores)
            sys.setswitchinterval(patience)


def in_turn(
    work: Callable[[Batch], Result], batches: Iterable[Batch]
) -> Iterator[tuple[Batch, Result]]:
    return ((batch, work(batch)) for batch in batches)


def _serve(parent: int) -> None:
    """A worker leaves Ctrl-C to its parent, and ends when that does, however it does."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
