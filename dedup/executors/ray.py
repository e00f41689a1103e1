"""The executor for a Ray cluster. Ray retries a batch if its worker is lost.

On CPUs each batch is a task. On GPUs it goes to an actor, which keeps the model on its own GPU.
"""

import logging
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from itertools import cycle
from typing import Any
from urllib.parse import urlsplit

from dedup.errors import DedupError, InputError
from dedup.executors.base import Batch, Executor, Result, map_ordered

try:
    import ray
except ImportError:
    raise InputError(
        "--engine ray needs Ray. In dedup's folder, run: pip install '.[ray]'"
    ) from None

CONNECT_SECONDS = 15
RETRIES = 5
BATCHES_PER_WORKER = 2
WORKERS_PER_GPU = 4  # each prepares batches on a core of its own, and holds a copy of the forum

_cached_work: dict[str, Callable[[Any], Any]] = {}  # in each worker, as it is slow to unpickle


@contextmanager
def connect(address: str | None) -> Iterator["RayExecutor"]:
    """Connect to the cluster, unless the calling program has done so already."""
    is_ours = not ray.is_initialized()
    if is_ours:
        _check_reachable(address)
    try:
        if is_ours:
            _join(address)
        yield RayExecutor()
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, DedupError):
            raise error.cause from None
        raise _failure(error.cause) from None
    except ray.exceptions.RayError as error:
        raise _failure(error) from None
    finally:
        if is_ours:
            ray.shutdown()


class RayExecutor(Executor):
    def map_python(
        self, work: Callable[[Batch], Result], batches: Iterable[Batch], size: int
    ) -> Iterator[tuple[Batch, Result]]:
        return _map_tasks(work, batches)

    def map_tensors(
        self, work: Callable[[Batch], Result], batches: Iterable[Batch]
    ) -> Iterator[tuple[Batch, Result]]:
        """Run the work on GPU workers if this process uses a GPU, and otherwise as plain tasks."""
        from dedup.models.device import uses_gpu

        uses_gpus = uses_gpu() and ray.cluster_resources().get("GPU")
        return (map_on_gpus if uses_gpus else _map_tasks)(work, batches)


def _map_tasks(
    work: Callable[[Batch], Result], batches: Iterable[Batch]
) -> Iterator[tuple[Batch, Result]]:
    task = ray.remote(num_cpus=1, max_retries=RETRIES, scheduling_strategy="SPREAD")(_run_task)
    cores = max(1, int(ray.cluster_resources().get("CPU", 0)))
    return _map([task] * cores, work, batches)


def map_on_gpus(
    work: Callable[[Batch], Result], batches: Iterable[Batch]
) -> Iterator[tuple[Batch, Result]]:
    gpus = int(ray.cluster_resources()["GPU"])
    retries = {"max_restarts": RETRIES, "max_task_retries": RETRIES}
    actor = ray.remote(num_cpus=0, num_gpus=1 / WORKERS_PER_GPU, **retries)(_GpuWorker)
    workers = [actor.remote() for _ in range(gpus * WORKERS_PER_GPU)]
    try:
        yield from _map([worker.run for worker in workers], work, batches)
    finally:
        for worker in workers:  # now, as the next stage needs their GPUs
            ray.kill(worker)


def _map(
    workers: list[Any], work: Callable[[Batch], Result], batches: Iterable[Batch]
) -> Iterator[tuple[Batch, Result]]:
    # `work` goes to each node once, where workers share its arrays. Inside a list, Ray passes
    # the reference and does not unpickle it.
    shared, release, turns = [ray.put(work)], version("forum-dedup"), cycle(workers)

    def start(batch: Batch) -> Callable[[], Result]:
        return partial(ray.get, next(turns).remote(shared, release, batch))

    return map_ordered(start, batches, BATCHES_PER_WORKER * len(workers))


class _GpuWorker:
    def run(self, shared: list[Any], release: str, batch: object) -> object:
        return _run_task(shared, release, batch)


def _run_task(shared: list[Any], release: str, batch: object) -> object:
    if (key := shared[0].hex()) not in _cached_work:
        if version("forum-dedup") != release:
            raise DedupError(f"A Ray node has another release of dedup. Install {release} on all.")
        _cached_work.clear()
        _cached_work[key] = ray.get(shared[0])
    return _cached_work[key](batch)


def _check_reachable(address: str | None) -> None:
    """Fail at once if the head does not answer, where Ray would retry for many minutes."""
    try:
        place = urlsplit(f"//{address or ''}")
        host, port = place.hostname, place.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise InputError(
            '--engine ray needs the head\'s address. Under [engine], set address = "HOST:6379".'
        )
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        raise DedupError(
            f"Cannot reach Ray at {host}:{port}: {error.strerror or error}. "
            "Check engine.address, and that the cluster is up."
        ) from None


def _join(address: str | None) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise _failure(error) from None


def _failure(error: BaseException) -> DedupError:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return DedupError(
        f"Ray failed: {lines[0][:300].rstrip('.')}. Check that dedup runs on a node of the cluster "
        "and is installed on all of them, then run again: finished work is kept."
    )
