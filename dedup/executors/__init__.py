"""Executors run batches in parallel. All results return to one process, the only writer."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from dedup.config import EngineConfig
from dedup.executors.base import Executor, map_serially

__all__ = ["Executor", "map_serially", "open_executor"]


@contextmanager
def open_executor(config: EngineConfig) -> Iterator[Executor]:
    if config.name == "local":
        from dedup.executors.local import LocalExecutor

        yield LocalExecutor()
        return
    from dedup.executors.ray import connect

    # Ray prints notices of lost workers, which would spoil --json.
    with redirect_stdout(sys.stderr), connect(config.address) as executor:
        yield executor
