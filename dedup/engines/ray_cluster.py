"""A Ray cluster. Each batch is a task, which Ray starts again if its worker or node is lost."""

import logging
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from dedup.engines.base import Batch, Engine, Result, in_order
from dedup.errors import DedupError, InputError

try:
    import ray
except ImportError:
    raise InputError(
        "--engine ray needs Ray. In dedup's folder, run: pip install '.[ray]'"
    ) from None

CONNECT_SECONDS = 15
RETRIES = 5
BATCHES_PER_CORE = 2

_held: dict[str, Callable[[Any], Any]] = {}  # a worker's current work, which is slow to unpack


@contextmanager
def connect(address: str | None) -> Iterator["RayEngine"]:
    """A program that has connected already keeps its connection."""
    is_ours = not ray.is_initialized()
    if is_ours:
        _check_reachable(address)
    try:
        if is_ours:
            _join(address)
        yield RayEngine()
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, DedupError):
            raise error.cause from None
        raise _failure(error.cause) from None
    except ray.exceptions.RayError as error:
        raise _failure(error) from None
    finally:
        if is_ours:
            ray.shutdown()


class RayEngine(Engine):
    def map_python(
        self, work: Callable[[Batch], Result], batches: Iterable[Batch], size: int
    ) -> Iterator[tuple[Batch, Result]]:
        return self.map_tensors(work, batches)

    def map_tensors(
        self, work: Callable[[Batch], Result], batches: Iterable[Batch]
    ) -> Iterator[tuple[Batch, Result]]:
        # It goes to each node once, where the workers share its arrays. In a list, it stays packed.
        shared, release = [ray.put(work)], version("forum-dedup")
        task = ray.remote(num_cpus=1, max_retries=RETRIES, scheduling_strategy="SPREAD")(_work_on)

        def start(batch: Batch) -> Callable[[], Result]:
            return partial(ray.get, task.remote(shared, release, batch))

        cores = max(1, int(ray.cluster_resources().get("CPU", 0)))
        return in_order(start, batches, BATCHES_PER_CORE * cores)


def _work_on(shared: list[Any], release: str, batch: object) -> object:
    if (key := shared[0].hex()) not in _held:
        if version("forum-dedup") != release:
            raise DedupError(f"A Ray node has another release of dedup. Install {release} on all.")
        _held.clear()
        _held[key] = ray.get(shared[0])
    return _held[key](batch)


def _check_reachable(address: str | None) -> None:
    """Ray itself would try for many minutes."""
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
