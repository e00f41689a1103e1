"""The executor for this machine: processes for Python work, and threads for tensor work."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

from dedup.errors import DedupError
from dedup.executors.base import Batch, Executor, Result, map_ordered, map_serially

MIN_BYTES_FOR_PROCESSES = 6 * 2**20  # below this, starting them costs more than they save
MAX_THREADS, MAX_PROCESSES = 4, 12  # more would only wait for the GIL, and for the writer
SWITCH_INTERVAL = 0.0002  # seconds that a thread waits for the GIL after each torch call

_work: list[Callable[[Any], Any]] = []  # a worker's, which is sent once and keeps its caches


class LocalExecutor(Executor):
    def map_python(
        self, work: Callable[[Batch], Result], batches: Iterable[Batch], size: int
    ) -> Iterator[tuple[Batch, Result]]:
        if size < MIN_BYTES_FOR_PROCESSES:
            yield from map_serially(work, batches)
            return
        import loky  # whose processes, unlike multiprocessing's, do not run the user's script again

        workers = min(loky.cpu_count(), MAX_PROCESSES)
        pool = loky.ProcessPoolExecutor(
            workers,
            initializer=_init_worker,
            initargs=(os.getpid(), work),
            env={"OMP_NUM_THREADS": "1"},
        )
        try:
            yield from map_ordered(
                lambda batch: pool.submit(_work_on, batch).result, batches, workers + 1
            )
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
        """Use threads, so that one batch's Python code overlaps another's kernels."""
        import torch

        from dedup.models.device import on_thread_stream

        remaining = iter(batches)
        first = list(islice(remaining, 2))
        if len(first) < 2:
            yield from map_serially(work, first)
            return
        cores = torch.get_num_threads()
        workers = min(cores, MAX_THREADS)

        def share_cores(share: int = cores // workers) -> None:
            torch.set_num_threads(share)
            if faiss := sys.modules.get("faiss"):
                faiss.omp_set_num_threads(share)

        pool, work = ThreadPoolExecutor(workers, initializer=share_cores), on_thread_stream(work)
        switch_interval = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_INTERVAL)
        try:
            everything = chain(first, remaining)
            yield from map_ordered(lambda b: pool.submit(work, b).result, everything, workers + 1)
        finally:
            pool.shutdown(cancel_futures=True)
            share_cores(cores)
            sys.setswitchinterval(switch_interval)


def _work_on(batch: Any) -> Any:
    return _work[0](batch)


def _init_worker(parent: int, work: Callable[[Any], Any]) -> None:
    """Make a worker leave Ctrl-C to its parent, and end whenever the parent does."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    _work.append(work)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
